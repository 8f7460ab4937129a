import numpy as np
import pytest
import shapely
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from label_kit import (
    CRS,
    LAKE,
    SHAPE,
    SHORE,
    TRANSFORM,
    WATER,
    save_raster,
    save_scene,
    save_shapes,
)
from PIL import Image
from rasterio.control import GroundControlPoint
from scipy import ndimage

from sar_edges.datasets import LabelReading, list_samples
from sar_edges.datasets.annotations import read_label
from sar_edges.datasets.label_values import LabelValues
from sar_edges.datasets.survey import survey_labels
from sar_edges.errors import InputError

FAR = TRANSFORM @ Affine.translation(500, 0)


@pytest.fixture
def scene(tmp_path):
    return save_scene(tmp_path / "images/a.tif")


def survey(folder, **reading):
    return survey_labels(list_samples(folder), LabelReading(**reading))


def assert_is_shore(label, shore=SHORE):
    edges = label.annotations[0] == 1
    assert ndimage.distance_transform_edt(~edges)[shore > 0].max() < 1.5
    assert ndimage.distance_transform_edt(shore == 0)[edges].max() < 1.5


@pytest.mark.parametrize(
    ("values", "nodata", "read_as"),
    [
        (WATER, None, "classes"),
        (255 - 255 * WATER, None, "classes"),
        (WATER * 2 + 1, 0, "classes"),
        (np.float64(WATER), -9999, "classes"),
        (np.int64(WATER), 0, "classes"),
        (SHORE * 2, None, "bright"),
        (SHORE * 255, 255, "bright"),
        (SHORE * 255, 0, "bright"),
        (255 - SHORE * 255, None, "dark edges"),
        (255 - SHORE * 255, 255, "bright"),
        (np.where(SHORE, 1, np.nan), None, "bright"),
        (ndimage.maximum_filter(SHORE, 3), None, "bright"),
    ],
)
def test_rasters_give_the_shore(scene, tmp_path, values, nodata, read_as):
    label = read_label(save_raster(tmp_path / "b.tif", values, nodata=nodata), scene)
    assert read_as in label.read_as and (label.annotations[0, 40:50, 40:50] == 0).all()
    assert_is_shore(label)


@pytest.mark.parametrize(
    "pixels",
    [
        np.uint8([[0, 255, 0], [0, 0, 255]])[WATER],
        np.uint8([[0, 0, 0, 0], [0, 0, 0, 255]])[SHORE],
        np.uint8([[255, 255, 255], [255, 0, 0]])[SHORE],
    ],
)
def test_pictures_give_the_shore(tmp_path, pixels):
    Image.fromarray(pixels).save(tmp_path / "a.png")
    assert_is_shore(read_label(tmp_path / "a.png"))


@pytest.mark.parametrize(
    ("value", "nodata", "ignore"),
    [(-1, None, None), (np.nan, None, None), (9, 9, None), (9, None, 9)],
)
def test_unlabelled_ground_has_no_outline(tmp_path, value, nodata, ignore):
    values = np.float32(WATER)
    values[:, :40] = value
    path = save_raster(tmp_path / "a.tif", values, nodata=nodata)
    edges = read_label(path, None, LabelReading(ignore=ignore)).annotations[0]
    assert (edges[:, :40] == -1).all() and (edges[30:60, 40:100] == 0).all()


@given(st.integers(0, 2**16), st.integers(3, 150))
def test_parcels_of_any_numbers_have_the_same_boundaries(seed, count):
    random = np.random.default_rng(seed)
    distances = np.indices(SHAPE).T[:, :, None] - random.uniform(0, SHAPE, (count, 2))
    parcels = np.square(distances).sum(-1).argmin(-1)[..., None]
    one, other = (
        LabelValues.of(each, None, LabelReading())
        for each in (parcels, random.permutation(1000)[parcels])
    )
    assert one.apparent_kind() == other.apparent_kind() == "classes"
    assert np.array_equal(one.boundaries(), other.boundaries())


@pytest.mark.parametrize("values", [WATER, SHORE])
def test_a_label_on_another_grid_is_moved_to_the_images(scene, tmp_path, values):
    finer = np.pad(np.kron(values, np.ones((2, 2), np.uint8)), ((10, 0), (30, 7)))
    moved = TRANSFORM @ Affine.translation(-15, -5) @ Affine.scale(0.5)
    assert_is_shore(read_label(save_raster(tmp_path / "b.tif", finer, moved), scene))
    half = save_raster(tmp_path / "c.tif", values, TRANSFORM @ Affine.translation(64, 0))
    edges = read_label(half, scene).annotations[0]
    assert (edges[:, :64] == -1).all() and (edges[30:60, 64 + 20] == 1).all()


@pytest.mark.parametrize(
    ("name", "crs", "shape"),
    [
        ("labels/a.gpkg", "EPSG:4326", LAKE),
        ("labels/lakes.shp", "EPSG:3857", LAKE),
        ("lakes.geojson", "EPSG:4326", shapely.MultiPolygon([LAKE, shapely.box(900, 0, 950, 9)])),
        ("labels/A.GPKG", CRS, LAKE.exterior),
    ],
)
def test_shapes_in_any_crs_give_the_shore(scene, tmp_path, name, crs, shape):
    save_shapes(tmp_path / name, [shape], crs)
    found = survey(tmp_path)
    label = found.samples[0].read_label()
    assert_is_shore(label)
    assert (label.annotations[0, :10] == -1).all() and "unlabelled" in found.description
    assert (survey(tmp_path, outside="background").samples[0].read_annotations() >= 0).all()


def test_shapes_on_a_scene_with_control_points_across_the_antimeridian(tmp_path):
    degrees = Affine(1e-4, 0, 179.994, 0, -1e-4, 10)
    corners = [(row, column) for row in (0, 96) for column in (0, 128)]
    gcps = [GroundControlPoint(row, col, *(degrees @ (col, row))) for row, col in corners]
    scene = save_scene(tmp_path / "a.tif", transform=None, crs="EPSG:4326", gcps=gcps)
    path = save_shapes(tmp_path / "a.gpkg", [LAKE], "EPSG:32660", degrees, "EPSG:4326")
    assert_is_shore(read_label(path, scene))
    mask = save_raster(tmp_path / "b.tif", WATER, None, "EPSG:4326", gcps=gcps)
    assert_is_shore(read_label(mask, scene))


def test_the_images_frame_is_no_edge_and_a_hole_is(scene, tmp_path):
    path = save_shapes(tmp_path / "a.gpkg", [shapely.box(0, 0, 4000, 96) - LAKE])
    assert_is_shore(read_label(path, scene))


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (lambda path: save_raster(path.with_suffix(".tif"), WATER, FAR), "labels no part"),
        (lambda path: save_shapes(path, [LAKE], transform=FAR), "labels no part"),
        (lambda path: save_raster(path.with_suffix(".tif"), WATER * 0), "holds no edge"),
        (lambda path: save_raster(path.with_suffix(".tif"), WATER, nodata=1), "its nodata value"),
        (lambda path: save_shapes(path, [shapely.box(-99, -99, 999, 999)]), "holds no edge"),
        (lambda path: path.write_text("torn"), "cannot be read as polygons"),
        (lambda path: [save_shapes(path, [LAKE], layer=name) for name in "xy"], "layers x, y"),
    ],
)
def test_useless_labels_are_refused(scene, tmp_path, save, message):
    (tmp_path / "labels").mkdir()
    save(tmp_path / "labels/a.gpkg")
    with pytest.raises(InputError, match=message):
        survey(tmp_path)


def test_what_a_raster_shows_is_settled_for_the_set_or_asked(scene, tmp_path):
    river = np.zeros(SHAPE, np.uint8)
    river[40:48] = 1
    save_raster(tmp_path / "labels/a.tif", river)
    with pytest.raises(InputError, match="--truth-kind"):
        survey(tmp_path)
    assert survey(tmp_path, kind="edges").samples[0].read_annotations()[0, 44, 9] == 1
    for name, values in (("b", WATER), ("c", 0 * WATER)):
        save_scene(tmp_path / f"images/{name}.tif")
        save_raster(tmp_path / f"labels/{name}.tif", values)
    banks = survey(tmp_path).samples[0].read_annotations()[0, :, 9]
    assert np.flatnonzero(banks).tolist() == [39, 40, 47, 48]


def test_a_jpeg_masks_ringing_is_no_edge(tmp_path):
    Image.fromarray(WATER * 255).save(tmp_path / "a.jpg")
    assert_is_shore(read_label(tmp_path / "a.jpg"))
    Image.fromarray(WATER * 100).save(tmp_path / "a.jpg")
    with pytest.raises(InputError, match="PNG or TIFF"):
        read_label(tmp_path / "a.jpg")
