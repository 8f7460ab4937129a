import re
from dataclasses import replace

import numpy as np
import pytest
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC
from safe_products import Layout, annotation, write_product
from test_scenes import SLC, UTM, write

from sar_edges.errors import InputError
from sar_edges.scenes import ReadOptions, open_scene
from sar_edges.scenes.earth import to_cartesian, to_geodetic
from sar_edges.scenes.safe_xml import parse_xml
from sar_edges.scenes.sentinel1.annotation import parse_annotation
from sar_edges.scenes.sentinel1.locating import RangeDoppler
from sar_edges.scenes.sentinel1.mosaic import lay_out
from sar_edges.window import Window

TWO = Layout(swaths=("IW1", "IW2"), height=300)
LAYOUTS = {
    "slc": TWO,
    "grd": replace(TWO, grd=True),
    "stripmap": Layout(swaths=("S3",), bursts=0),
    "antimeridian": replace(TWO, lon=180.45, lat=-60),
}


@pytest.fixture(scope="module")
def products(tmp_path_factory):
    folder = tmp_path_factory.mktemp("products")
    return {
        name: write_product(folder / f"{name}.SAFE", layout, speckle=False)
        for name, layout in LAYOUTS.items()
    }


def metres(one, other):
    return np.linalg.norm(to_cartesian(*one, 0.0) - to_cartesian(*other, 0.0), axis=-1)


def scattered(shape):
    return np.random.default_rng(0).uniform(0, shape, (300, 2)).T


@given(st.floats(-179, 179), st.floats(-89.9, 89.9), st.floats(-500, 9000))
def test_geodetic_coordinates_round_trip(lon, lat, height):
    assert to_geodetic(to_cartesian(lon, lat, height)) == pytest.approx(
        (lon, lat, height), abs=1e-5
    )


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_grid_places_every_pixel(products, name):
    with open_scene(products[name]) as scene:
        rows, cols = scattered(scene.shape)
        found = scene.geolocation.lonlat(rows, cols)
        assert metres(found, LAYOUTS[name].place_of(rows - 0.5, cols - 0.5)).max() < 0.5
        back = scene.geolocation.pixels(*found, scene.shape)
    np.testing.assert_allclose(back, (rows, cols), atol=0.01)


def test_longitudes_do_not_jump_at_the_antimeridian(products):
    with open_scene(products["antimeridian"]) as scene:
        located, (rows, cols) = scene.geolocation, scattered(scene.shape)
        lon = located.lonlat(rows, cols)[0]
        assert lon.min() < -179.9 and 179.9 < lon.max() <= 180
        assert np.ptp(located.xy(rows, cols)[0]) < 1
        assert np.ptp([point.x for point in located.gcps(scene.grid)]) < 1


@pytest.mark.parametrize("name", LAYOUTS)
def test_gcps_are_right_after_cropping_and_multilooking(products, name):
    layout, window = LAYOUTS[name], Window(10, 20, 30, 40)
    with open_scene(products[name], ReadOptions(looks=(2, 4), window=window)) as scene:
        row, col, lon, lat, _ = np.transpose(scene.geolocation.gcps(scene.window))
    true = layout.place_of((row + window.row) * 2 - 0.5, (col + window.col) * 4 - 0.5)
    assert metres((lon, lat), true).max() < 0.1


def test_a_target_at_the_end_of_a_burst_lands_on_its_place(tmp_path):
    row, col = TWO.burst_rows[1] + 134, 800  # in IW2, whose bursts start 37 rows later

    def ground(rows, cols):
        return np.where((rows == row + 37) & (cols == col), 2000, 100)

    path = write_product(tmp_path / "a.SAFE", TWO, ground, speckle=False)
    for options in ({}, {"swath": "IW2"}, {"swath": "IW2", "burst": 2}):
        with open_scene(path, ReadOptions(**options)) as scene:
            [(_, *at)] = np.argwhere(scene.read(scene.grid)[0] == 2000) + 0.5
            assert metres(scene.geolocation.lonlat(*at), TWO.place_of(row + 37, col)) < 0.5


@pytest.mark.parametrize("name", ["slc", "antimeridian"])
def test_bounds_select_the_pixels_inside(products, name):
    with open_scene(products[name]) as scene:
        rows, cols = np.indices(scene.shape) + 0.5
        lon, lat = scene.geolocation.xy(rows, cols)
    west, east, south = *np.percentile(lon, [10, 90]), np.percentile(lat, 60)
    inside = np.argwhere((lon > west) & (lon < east) & (lat > south))
    bounds = ((west + 180) % 360 - 180, south, (east + 180) % 360 - 180, 80)
    with open_scene(products[name], ReadOptions(bounds=bounds)) as scene:
        col, row, width, height = scene.window
    np.testing.assert_allclose([row, col], inside.min(axis=0), atol=2)
    np.testing.assert_allclose([row + height, col + width], inside.max(axis=0) + 1, atol=2)
    with open_scene(products[name], ReadOptions(bounds=(-180, -90, 180, 90))) as scene:
        assert scene.window == scene.grid


def hills(lon, lat):
    """A plateau far above the grid's heights, with slopes of up to 25 degrees."""
    return 1500 + 60 * np.sin(lon * 2 * np.pi / 0.01) + 40 * np.cos(lat * 2 * np.pi / 0.01)


def write_dem(path, layout, size=0.25, datum=0):
    lon, lat = layout.place_of(200, 600)
    corner = Affine(0.0002, 0, lon - size / 2, 0, -0.0002, lat + size / 2)
    rows, cols = np.indices((int(size / 0.0002),) * 2) + 0.5
    heights = np.float32(hills(*(corner @ (cols, rows))) - datum)
    return write(path, heights, crs="EPSG:4326", transform=corner)


@pytest.mark.parametrize("name", ["slc", "grd", "antimeridian"])
def test_a_dem_puts_pixels_on_the_terrain(products, name, tmp_path):
    layout = LAYOUTS[name]
    dem = write_dem(tmp_path / "dem.tif", layout, datum=47)
    world = Affine(1, 0, 0, 0, -1, 90)  # from 0 to 360 degrees, as EGM grids often are
    geoid = write(tmp_path / "g.tif", np.full((180, 360), 47.0), crs="EPSG:4326", transform=world)
    for datum, error in (({"geoid": geoid}, 0), ({"dem_datum": "ellipsoid"}, 47)):
        with open_scene(products[name], ReadOptions(dem=dem, **datum)) as scene:
            row, col, lon, lat, height = np.transpose(
                scene.geolocation.gcps(Window(0, 0, 300, 150))
            )
        np.testing.assert_allclose(height, hills(lon, lat) - error, atol=0.3)
        np.testing.assert_allclose(
            layout.pixel_of(lon, lat, height), (row - 0.5, col - 0.5), atol=0.05
        )


def test_a_dem_that_falls_short_is_reported(products, tmp_path):
    def summary(dem):
        with open_scene(products["slc"], ReadOptions(dem=dem, dem_datum="ellipsoid")) as scene:
            return scene.summary

    assert "off the DEM" in summary(write_dem(tmp_path / "small.tif", TWO, size=0.05))
    with pytest.raises(InputError, match=r"far\.tif has no heights"):
        summary(write(tmp_path / "far.tif", SLC.real, **UTM))
    with pytest.raises(InputError, match="with a CRS"):
        summary(write(tmp_path / "bare.tif", SLC.real))


def test_real_grids_are_reproduced(data_dir):
    paths = sorted(data_dir.glob("safe/*/annotation/*-001.xml"))
    assert len(paths) == 5
    for path in paths:
        with path.open("rb") as file:
            parsed = parse_annotation(path.name, parse_xml(path.name, file))
        grid, [swath] = parsed.grid, lay_out([parsed], ())
        rows, cols = grid.time.ravel() / parsed.line_interval + 0.5, grid.pixel.ravel() + 0.5
        if not parsed.bursts:
            rows = grid.line.ravel() + 0.5
        found = RangeDoppler(swath).solve(rows, cols, lambda *at, z=grid.height: z.flat[at[2]])
        true = to_cartesian(grid.lon, grid.lat, grid.height).reshape(-1, 3)
        assert np.linalg.norm(found - true, axis=1).max() < 2


def test_rasters_keep_their_transform_or_gcps(tmp_path):
    window = Window(10, 20, 30, 5)
    with open_scene(write(tmp_path / "a.tif", SLC, **UTM), ReadOptions(looks=(2, 1))) as scene:
        assert scene.geolocation.transform(window) == Affine(10, 0, 500100, 0, -20, 4799600)
    places = np.random.default_rng(0).uniform(0, 60, (9, 2))
    gcps = [GroundControlPoint(r, c, 5 + c / 1e3, 50 - r / 1e3 + c * c / 1e6) for r, c in places]
    with open_scene(write(tmp_path / "b.tif", SLC, gcps=gcps, crs="EPSG:4326")) as scene:
        assert scene.geolocation.xy(30, 40) == pytest.approx((5.04, 49.9716))
        shifted = np.array(scene.geolocation.gcps(window))[:, :2]
    np.testing.assert_allclose(shifted, places - (20, 10))


def test_a_crs_that_is_not_on_earth_is_kept(tmp_path):
    path = write(tmp_path / "a.tif", SLC, **UTM | {"crs": 'LOCAL_CS["site",UNIT["metre",1]]'})
    with open_scene(path) as scene:
        assert scene.spacing is None
        assert "site" in scene.describe()["geolocation"]["crs"]


def test_rpcs_locate_a_raster_without_gcps(tmp_path):
    one, east, north = (np.eye(20)[term].tolist() for term in range(3))
    rpcs = RPC(0, 1, 50, 0.1, one, north, 30, -30, 10, 0.1, one, east, 40, 40)
    with open_scene(write(tmp_path / "a.tif", SLC, rpcs=rpcs)) as scene:
        assert scene.geolocation.xy(15.5, 60.5) == pytest.approx((10.05, 50.05), abs=1e-4)


NONSENSE = ["", "0", "-1", "nan", "inf", "1e300", "1e-300", "99999", "x", "1 2", "0001-01-01T00:00"]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", ["slc", "grd"])
def test_a_mutated_annotation_is_read_or_refused(name, tmp_path):
    layout = replace(LAYOUTS[name], lines=80, samples=260, bursts=2)
    path = write_product(tmp_path / "a.SAFE", layout, speckle=False)
    xml, original = min(path.glob("annotation/*")), annotation(layout, layout.images[0])
    firsts = {leaf[1]: leaf for leaf in reversed(list(re.finditer(r"<(\w+)>([^<]+)</", original)))}
    rng, refused = np.random.default_rng(0), 0
    for leaf in firsts.values():
        for value in rng.choice(NONSENSE, 2, replace=False):
            xml.write_text(original[: leaf.start(2)] + value + original[leaf.end(2) :])
            try:
                with open_scene(path) as scene:
                    assert np.isfinite(scene.read(Window(0, 0, scene.shape[1], 64))[0]).all()
                    assert np.isfinite(scene.describe()["geolocation"]["bounds"]).all()
            except InputError as error:
                assert "a.SAFE" in str(error)
                refused += 1
    assert 0 < refused < 2 * len(firsts)


def test_a_real_slcs_control_points_agree_with_its_annotation(data_dir):
    crop, product = data_dir / "s1-slc-gcps-edge/cint16.tif", next(data_dir.glob("safe/*EFA4.zip"))
    with open_scene(crop) as bare, open_scene(product) as annotated:
        lines = annotated.readers[0].swaths[0].lines
        rows = np.flatnonzero(lines >= 0)[::37, None]
        cols = np.array([1000, 10000, 20000])
        found = to_cartesian(*bare.geolocation.lonlat(lines[rows] - 100, cols - 450), 0.0)
        expected = to_cartesian(*annotated.geolocation.lonlat(rows + 0.5, cols + 0.5), 0.0)
    assert np.linalg.norm(found - expected, axis=-1).max() < 20


def test_an_slc_without_its_annotation_is_located_burst_by_burst(tmp_path):
    layout = Layout(bursts=4, lines=450, samples=40)
    lines, cols = np.meshgrid([0, 450, 900, 1350, 1799], [0, 20, 39], indexing="ij")
    table = np.dstack([lines, cols, *layout.place_of(layout.rows("IW1", lines), cols)])
    gcps = [GroundControlPoint(*point) for point in table.reshape(-1, 4)]
    path = write(tmp_path / "a.tif", np.ones((1800, 40), "c8"), gcps=gcps, crs="EPSG:4326")
    at = np.array([10, 440, 460, 1340, 1790])
    with open_scene(path) as scene:
        found = scene.geolocation.lonlat(at, 20)
    expected = layout.place_of(layout.rows("IW1", at), np.full(5, 20))
    np.testing.assert_allclose(found, expected, atol=1e-5)
