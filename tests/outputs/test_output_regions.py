"""Labels, polygons and pictures of regions that are drawn, not detected."""

from dataclasses import replace

import geopandas
import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from output_kit import UTM, UTM_GRID, scene_of, slanted
from PIL import Image
from rasterio.features import rasterize
from scipy import ndimage
from skimage.measure import label

from sar_edges.errors import OutputError
from sar_edges.outputs import WriteOptions
from sar_edges.outputs.regions import rings
from sar_edges.outputs.regions.files import RegionFiles
from sar_edges.outputs.regions.polygons import polygon_table
from sar_edges.outputs.writer import open_destinations
from sar_edges.partition import LEFT_OUT, Partition, Runs
from sar_edges.scenes.geolocation import Geolocation

SHAPE = (120, 200)


def patches(shape=SHAPE, seed=0, smooth=4.0, kinds=4, special=None):
    """Winding regions with islands. One kind of them may be `special`: 0 or LEFT_OUT."""
    noise = np.random.default_rng(seed).normal(size=(kinds, *shape))
    kind = ndimage.gaussian_filter(noise, (0, smooth, smooth)).argmax(0) + (special is None)
    return np.where(kind > 0, label(kind, connectivity=1), special or 0)


def partition_of(labels):
    pixels = np.bincount(labels[labels > 0], minlength=1)[1:]
    db = -np.arange(len(pixels), dtype=float)[:, None] % 20
    return Partition(Runs.of(labels), 100.0 * pixels, pixels, db, db[:, 0] / 20, (pixels, db[:, 0]))


def scene(shape=SHAPE, location=None):
    return replace(scene_of(shape, location), readers=[None])


def write(path, labels, location=UTM, **options):
    outputs = [(path, WriteOptions(**options), {})]
    with open_destinations(outputs, scene(labels.shape, location), 1) as destinations:
        files = RegionFiles(destinations)
        files.add_backdrop(np.ones(labels.shape, np.float32), labels != 0)
        files.write(partition_of(labels))
    return path


def assert_coverage(shapes):
    assert shapely.is_valid(shapes).all()
    assert shapely.coverage_is_valid(shapes)


def assert_centres_inside(frame, labels, location, least=1.0):
    rows, cols = np.indices(labels.shape)[:, ::3, ::3].reshape(2, -1)
    centres = geopandas.points_from_xy(*location.lonlat(rows + 0.5, cols + 0.5), crs=4326)
    point, polygon = frame.sindex.query(centres.to_crs(frame.crs), "intersects")
    assert (frame.label.to_numpy()[polygon] == labels[rows, cols][point]).sum() >= least * len(rows)


@given(
    st.tuples(st.integers(1, 40), st.integers(1, 90)),
    st.integers(0, 999),
    st.sampled_from([0, 0.6, 1, 3]),
    st.integers(2, 5),
    st.sampled_from([None, 0, LEFT_OUT]),
)
def test_polygons_tile_the_ground_and_hold_their_own_pixels(shape, seed, smooth, kinds, special):
    labels = patches(shape, seed, smooth, kinds, special)
    table = polygon_table(scene(shape), partition_of(labels))
    shapes = table["geometry"]
    assert table["label"].tolist() == list(range(1, labels.max() + 1))
    assert_coverage(shapes)
    if len(shapes):
        drawn = rasterize(zip(shapes, table["label"].tolist(), strict=True), shape)
        assert (drawn == labels.clip(0)).all()
    if special != LEFT_OUT:
        assert shapely.area(shapes).sum() == pytest.approx(np.count_nonzero(labels))


def test_a_straight_border_has_few_points():
    rows, cols = np.indices((40, 60))
    shapes = polygon_table(scene((40, 60)), partition_of(1 + (3 * rows > 2 * cols - 20)))[
        "geometry"
    ]
    assert shapely.get_num_coordinates(shapely.line_merge(shapes[0] & shapes[1])) <= 10  # of 83


def test_batches_do_not_change_the_polygons(monkeypatch):
    partition = partition_of(patches())
    whole = polygon_table(scene(), partition)["geometry"]
    monkeypatch.setattr(rings, "BATCH_RUNS", 50)
    assert shapely.equals_exact(polygon_table(scene(), partition)["geometry"], whole).all()


@pytest.mark.parametrize(("name", "crs"), [("a.gpkg", 32631), ("a.geojson", 4326)])
def test_files_hold_polygons_and_attributes(tmp_path, name, crs):
    labels = patches()
    frame, expected = geopandas.read_file(write(tmp_path / name, labels)), partition_of(labels)
    assert frame.crs == crs
    assert list(frame) == ["label", "area_m2", "pixels", "mean_db", "strength", "geometry"]
    assert frame.mean_db.tolist() == expected.db[:, 0].tolist()
    assert (frame.geom_type == "Polygon").all() and frame.exterior.is_ccw.all()
    assert_coverage(frame.geometry.array)
    assert_centres_inside(frame, labels, UTM)


@pytest.mark.parametrize(("crs", "is_cut"), [(None, True), ("3857", True), ("utm", False)])
def test_polygons_are_cut_where_the_map_ends_at_the_antimeridian(tmp_path, crs, is_cut):
    labels, location = patches(kinds=2), slanted(SHAPE, lon=180)
    frame = geopandas.read_file(write(tmp_path / "a.gpkg", labels, location, crs=crs))
    assert len(frame) == labels.max()
    assert (frame.count_geometries().max() > 1) == is_cut
    assert_coverage(frame.geometry.array)
    assert_centres_inside(frame, labels, location)
    assert frame.to_crs(32660).area.sum() == pytest.approx(labels.size * 14 * 3.5, rel=0.01)


def test_a_region_may_hold_a_pole(tmp_path):
    labels = patches(kinds=2, smooth=8)
    location = Geolocation.from_transform("EPSG:3031", Affine(100, 0, -10_020, 0, -100, 6030))
    frame = geopandas.read_file(write(tmp_path / "a.geojson", labels, location))
    assert frame.is_valid.all()
    assert_centres_inside(frame, labels, location, least=0.999)


def test_a_kink_in_the_geolocation_does_not_make_outlines_cross(tmp_path):
    def locate(rows, cols):
        return UTM.locate(rows + 0.3 * np.abs(cols - 90), cols)

    labels, location = np.ones(SHAPE, int), Geolocation(UTM.crs, locate, "kinked")
    labels[60:], labels[59, 70:190] = 3, 2
    frame = geopandas.read_file(write(tmp_path / "a.gpkg", labels, location))
    assert_coverage(frame.geometry.array)
    assert_centres_inside(frame, labels, location)


def test_terrain_that_folds_the_image_still_gives_a_coverage(tmp_path):
    def locate(rows, cols):
        return UTM.locate(rows, cols + 12 * np.sin(cols / 8) * np.sin(np.pi * rows / SHAPE[0]) ** 2)

    labels, location = patches(), Geolocation(UTM.crs, locate, "hills", follows_terrain=True)
    frame = geopandas.read_file(write(tmp_path / "a.gpkg", labels, location))
    assert_coverage(frame.geometry.array)
    assert not frame.union_all().interiors
    assert_centres_inside(frame, labels, location, least=0.75)


def test_the_raster_holds_the_labels(tmp_path):
    labels = patches((600, 70), special=LEFT_OUT)
    with rasterio.open(write(tmp_path / "a.tif", labels)) as raster:
        assert (raster.dtypes, raster.nodata, raster.transform) == (("int32",), 0, UTM_GRID)
        assert (raster.read(1) == labels.clip(0)).all()


@pytest.mark.parametrize(("lon", "crs"), [(5, "utm"), (180, "4326")])
def test_a_crs_makes_the_raster_north_up(tmp_path, lon, crs):
    labels, location = patches((300, 200), smooth=8, special=0), slanted((300, 200), lon)
    with rasterio.open(write(tmp_path / "a.tif", labels, location, crs=crs)) as raster:
        found, grid = raster.read(1), raster.transform
        rows, cols = np.indices(found.shape)[:, ::4, ::4].reshape(2, -1)
        places = rasterio.warp.transform(raster.crs, 4326, *(grid @ (cols + 0.5, rows + 0.5)))
    assert grid.b == grid.d == 0 and grid.e < 0
    row, col = np.floor(location.pixels(*np.array(places), labels.shape)).astype(int) + 1
    expected = np.pad(labels, 1)[row.clip(0, 301), col.clip(0, 201)]
    assert (found[rows, cols] == expected).mean() > 0.98


def test_the_picture_colours_regions_by_level_and_has_a_legend(tmp_path):
    labels = np.repeat([[0, 1, 2, LEFT_OUT]], 50, axis=1).repeat(100, axis=0)
    picture = np.array(Image.open(write(tmp_path / "a.png", labels))).astype(int)
    hole, dark, bright, left_out = picture[250, 125::250]
    assert hole[3] == 0
    assert dark[2] > dark[0] and bright[0] > bright[2] and left_out[0] == left_out[2]
    assert (picture[250, 500] == 255).all()
    assert len(np.unique(picture[500:].reshape(-1, 4), axis=0)) > 50


@pytest.mark.parametrize("name", ["a.gpkg", "a.geojson", "a.tif", "a.png"])
def test_a_scene_without_regions_gives_empty_files(tmp_path, name):
    crs = None if name == "a.png" else "3857"
    path = write(tmp_path / name, np.zeros(SHAPE, int), crs=crs)
    if name == "a.png":
        assert not np.array(Image.open(path))[:100, :, 3].any()
    elif name == "a.tif":
        with rasterio.open(path) as raster:
            assert not raster.read().any()
    else:
        assert geopandas.read_file(path).empty


def test_geojson_needs_a_place(tmp_path):
    with pytest.raises(OutputError, match="no georeferencing"):
        write(tmp_path / "a.geojson", patches(), None)
    assert not list(tmp_path.iterdir())
