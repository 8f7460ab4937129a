from dataclasses import replace

import numpy as np
import pytest
import rasterio
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from output_kit import UTM, UTM_GRID, drawn, pieces, scene_of, slanted, tangle, write
from rasterio.warp import transform
from scipy import ndimage

from sar_edges.errors import OutputError, UsageError
from sar_edges.outputs import WriteOptions, map_grid, open_strength_writer, tiff
from sar_edges.outputs.blocks import RowBlocks
from sar_edges.scenes.geolocation import ControlPoint, Geolocation
from sar_edges.strip import Strip
from sar_edges.window import Window


@pytest.fixture(scope="module")
def edges():
    edges = np.tile(tangle((217, 261)), (3, 5))
    edges[:101, :77] = 255
    return edges


def pixels_of(path, **options):
    with rasterio.open(path, **options) as raster:
        return raster.read(1)


def is_edge(pixels):
    return (pixels > 0) & (pixels < 255)


@given(st.lists(st.integers(0, 9), min_size=1, max_size=9), st.integers(1, 7))
def test_rows_are_regrouped_in_order(heights, block_height):
    rows, blocks = np.arange(2 * sum(heights)).reshape(-1, 2), []
    regroup = RowBlocks(rows.shape, block_height, lambda block: blocks.append(block.tolist()))
    for strip in np.split(rows, np.cumsum(heights)):
        regroup.add(strip)
    assert blocks == [
        rows[at : at + block_height].tolist() for at in range(0, len(rows), block_height)
    ]


@pytest.mark.parametrize("shape", [(1, 1), (1, 1300), (1030, 1), (256, 256), (513, 512)])
def test_any_shape_reads_back(tmp_path, shape):
    values = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    with rasterio.open(write(tmp_path / "é ü.TIF", values)) as raster:
        assert raster.profile["tiled"] and np.array_equal(raster.read(1), values)


def test_profile_colours_and_tags(tmp_path, edges):
    tags = {"model": "<gr> & 'co' \"&lt;\"", "input": "caf\udce9 é", "tile": 64}
    with rasterio.open(write(tmp_path / "e.tif", edges, tags=tags)) as raster:
        assert (raster.dtypes, raster.nodata, raster.crs) == (("uint8",), 255, None)
        assert raster.transform.is_identity and not raster.gcps[0]
        assert (raster.profile["compress"], raster.block_shapes) == ("deflate", [(512, 512)])
        assert raster.tags() == {
            "model": "<gr> & 'co' \"&lt;\"",
            "input": "caf\\udce9 é",
            "tile": "64",
        }
        colours = raster.colormap(1)
        assert colours[0] == (0, 0, 0, 255) and colours[255][3] == 0
        assert min(sum(colours[value][:3]) for value in range(1, 255)) > 300
    assert [path.name for path in tmp_path.iterdir()] == ["e.tif"]


@pytest.mark.parametrize("options", [(), ("bigtiff=yes",), ("COMPRESS=LZW", "BLOCKSIZE=256")])
def test_layout_is_cloud_optimized(tmp_path, edges, options):
    with rasterio.open(write(tmp_path / "e.tif", edges, creation_options=options)) as raster:
        assert raster.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        factors = raster.overviews(1)
        assert raster.width / factors[-1] <= raster.block_shapes[0][1]
        levels = [None, *range(len(factors))]
        directories, tiles = (
            [int(raster.get_tag_item(item, "TIFF", 1, level)) for level in levels]
            for item in ("IFD_OFFSET", "BLOCK_OFFSET_0_0")
        )
    assert directories[0] < 300
    assert directories + tiles[::-1] == sorted(directories + tiles)


def test_overviews_keep_the_strongest_edge(tmp_path, edges):
    overview = pixels_of(write(tmp_path / "e.tif", edges), overview_level=1)
    ranked = np.pad(np.where(edges == 255, -1, edges.astype(int)), (0, 4), constant_values=-1)
    rows, cols = overview.shape
    expected = ranked[: 4 * rows, : 4 * cols].reshape(rows, 4, cols, 4).max(axis=(1, 3))
    assert np.array_equal(overview, expected % 256)


def test_large_files_become_bigtiff(tmp_path, edges, monkeypatch):
    assert write(tmp_path / "small.tif", edges).read_bytes()[:4] == b"II*\0"
    monkeypatch.setattr(tiff, "CLASSIC_LIMIT", 20_000)
    assert write(tmp_path / "big.tif", edges).read_bytes()[:4] == b"II+\0"
    assert np.array_equal(pixels_of(tmp_path / "big.tif"), edges)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["compress=zstd", "LEVEL=3", "Predictor=3"], {"compress": "zstd"}),
        (["COMPRESS=NONE", "TILED=YES", "NUM_THREADS=2"], {"compress": None}),
        (
            ["BLOCKXSIZE=128", "BLOCKYSIZE=1024", "ZLEVEL=9"],
            {"blockxsize": 128, "blockysize": 1024},
        ),
    ],
)
def test_creation_options_are_applied(tmp_path, edges, options, expected):
    with rasterio.open(write(tmp_path / "e.tif", edges, creation_options=options)) as raster:
        assert {name: raster.profile.get(name) for name in expected} == expected
        assert np.array_equal(raster.read(1), edges)
        assert raster.read(1, out_shape=(50, 100)).any()


@pytest.mark.parametrize("option", ["LZW", "COMPRESS=JPEG", "NBITS=1", "BLOCKSIZE=100", "LEVEL=15"])
def test_harmful_creation_options_are_refused(option):
    with pytest.raises(UsageError, match="--co"):
        WriteOptions(creation_options=[option])


def test_transform_and_gcps_are_shifted_for_the_window(tmp_path):
    window, blank = Window(30, 20, 8, 6), np.zeros((6, 8), np.uint8)
    with rasterio.open(
        write(tmp_path / "a.tif", blank, scene_of((90, 90), UTM, window=window))
    ) as a:
        assert (a.crs, a.transform) == ("EPSG:32631", UTM_GRID @ Affine.translation(30, 20))
    radar = slanted((90, 90))
    with rasterio.open(
        write(tmp_path / "b.tif", blank, scene_of((90, 90), radar, window=window))
    ) as b:
        gcps, crs = b.gcps
    assert crs == "EPSG:4326"
    assert [(p.row + 20, p.col + 30, p.x, p.y, p.z) for p in gcps] == list(radar.points)


@pytest.mark.parametrize("grid", [UTM_GRID @ Affine.rotation(20), UTM_GRID @ Affine.scale(-1, 2)])
def test_a_turned_or_flipped_transform_is_kept(tmp_path, grid):
    scene = scene_of((4, 4), Geolocation.from_transform("EPSG:32631", grid))
    with rasterio.open(write(tmp_path / "e.tif", drawn((4, 4)), scene)) as raster:
        assert (raster.crs, raster.transform) == ("EPSG:32631", grid)


def test_unusual_georeferencing_stays_inside_the_file(tmp_path):
    blank = np.zeros((4, 4), np.uint8)
    crs = rasterio.CRS.from_proj4("+proj=eqearth +lon_0=17 +datum=WGS84")
    odd = Geolocation.from_transform(crs.to_wkt(), UTM_GRID)
    with rasterio.open(write(tmp_path / "a.tif", blank, scene_of((4, 4), odd))) as raster:
        assert raster.crs.to_proj4() == crs.to_proj4()
    points = tuple(ControlPoint(i // 110, i % 110, i, -i) for i in range(12_100))
    many = Geolocation(None, UTM.locate, "points", points=points)
    with rasterio.open(write(tmp_path / "b.tif", blank, scene_of((4, 4), many))) as raster:
        assert len(raster.gcps[0]) > 10_000


@pytest.mark.parametrize("options", [(), ("COMPRESS=LZW", "PREDICTOR=YES")])
def test_strength_is_exact_and_nan_where_invalid(tmp_path, edges, options):
    strength = np.random.default_rng(0).random(edges.shape, np.float32)
    path, scene = tmp_path / "s.tif", scene_of(edges.shape, UTM)
    with open_strength_writer(path, scene, WriteOptions(creation_options=options)) as writer:
        writer.write(Strip(0, edges, strength))
    with rasterio.open(path) as raster:
        assert np.isnan(raster.nodata) and raster.transform == UTM_GRID and raster.overviews(1)
        np.testing.assert_array_equal(raster.read(1), np.where(edges == 255, np.nan, strength))


def on_grid(raster, location, rows, cols):
    """The raster's rows and columns of the centres of a scene's pixels."""
    x, y = location.xy(np.add(rows, 0.5), np.add(cols, 0.5))
    if raster.crs != location.crs:
        x, y = transform(location.crs, raster.crs, x, y)
    return tuple(map(np.array, rasterio.transform.rowcol(raster.transform, x, y)))


def hilly(location):
    def locate(rows, cols):
        return location.locate(rows, cols + 25 * np.sin(rows / 9) * np.sin(cols / 40))

    return replace(location, locate=locate, follows_terrain=True)


@pytest.mark.parametrize(
    ("crs", "lon", "terrain"),
    [("utm", 5, False), ("32631", 5, True), ("EPSG:4326", 180, False), ("EPSG:32660", 180, False)],
)
def test_north_up_edges_are_thin_unbroken_and_in_place(tmp_path, crs, lon, terrain):
    shape = (600, 900)
    segments = [(5, 5, 590, 300), (20, 200, 24, 880), (50, 850, 580, 850), (70, 500, 70, 500)]
    edges = drawn(shape, segments, [(300, 550, 150)])
    edges[280:320, 500:600] = 255
    location = hilly(slanted(shape, lon)) if terrain else slanted(shape, lon)
    with rasterio.open(write(tmp_path / "e.tif", edges, scene_of(shape, location), crs=crs)) as out:
        pixels, grid = out.read(1), out.transform
        expected = np.zeros(out.shape, bool)
        expected[on_grid(out, location, *np.nonzero(is_edge(edges)))] = True
        hole = pixels[on_grid(out, location, *np.mgrid[283:317, 510:590].reshape(2, -1))]
        land = pixels[on_grid(out, location, *np.mgrid[330:595, 10:890].reshape(2, -1))]
    found = is_edge(pixels)
    assert grid.b == grid.d == 0 and grid.a == -grid.e > 0 and len(pixels) > 512
    assert set(np.unique(pixels)) == {0, 128, 255}
    assert pieces(found) == pieces(is_edge(edges)) == 5
    assert ndimage.label(~found)[1] >= 2  # the ring is closed
    assert not (found[1:, 1:] & found[:-1, 1:] & found[1:, :-1] & found[:-1, :-1]).any()
    assert ndimage.distance_transform_edt(~found)[expected].max() < 2.5
    assert ndimage.distance_transform_edt(~expected)[found].max() < 2.5
    assert (hole == 255).all() and (land != 255).all()
    assert (pixels != 255).sum() == pytest.approx((edges != 255).sum(), rel=0.06)


@pytest.mark.parametrize(("metres", "tabulated"), [(10, True), (20_000, False)])
def test_a_large_grid_interpolates_its_projection_where_that_is_accurate(
    monkeypatch, metres, tabulated
):
    grid = Affine(metres, 0, -3_000_000, 0, -metres, 3_000_000)  # the coarse one holds the pole
    scene = scene_of((300, 300), Geolocation.from_transform("EPSG:3413", grid))
    pixels, crs = np.random.default_rng(0).uniform(0, 300, (999, 2)), "EPSG:6931"
    exact = map_grid.MapGrid(scene, crs).place(pixels)
    monkeypatch.setattr(map_grid, "_WORTH_A_TABLE", 0)
    monkeypatch.setattr(map_grid, "_TABLE_CELLS", 4)
    error = np.abs(map_grid.MapGrid(scene, crs).place(pixels) - exact).max()
    assert error < 0.05 and (error > 0) == tabulated


def test_north_up_keeps_a_tangle_connected(tmp_path):
    edges = tangle((300, 300))
    scene = scene_of(edges.shape, slanted(edges.shape, spacing=(10, 10)))
    found = is_edge(pixels_of(write(tmp_path / "e.tif", edges, scene, crs="utm")))
    assert pieces(found) <= pieces(edges)
    assert found.sum() == pytest.approx((edges > 0).sum(), rel=0.1)


def test_north_up_keeps_crossings_joined(tmp_path):
    edges = drawn((40, 40), [(5, 5, 34, 34), (5, 34, 34, 5)])
    south_up = Geolocation.from_transform("EPSG:32631", UTM_GRID @ Affine.scale(1, -1))
    found = (
        pixels_of(write(tmp_path / "e.tif", edges, scene_of((40, 40), south_up), crs="utm")) == 128
    )
    assert pieces(found) == 1 and found.sum() == 60
    assert not (found[1:, 1:] & found[:-1, 1:] & found[1:, :-1] & found[:-1, :-1]).any()


def test_a_grid_that_is_north_up_in_that_crs_is_kept(tmp_path, edges):
    path = write(tmp_path / "e.tif", edges, scene_of(edges.shape, UTM), crs="epsg:32631")
    assert np.array_equal(pixels_of(path), edges)


@pytest.mark.parametrize("shape", [(1, 1), (1, 700), (3, 3)])
def test_north_up_of_tiny_scenes(tmp_path, shape):
    edges = np.full(shape, 9, np.uint8)
    path = write(tmp_path / "e.tif", edges, scene_of(shape, slanted(shape)), crs="utm")
    assert pieces(pixels_of(path) == 9) == 1


@pytest.mark.parametrize(
    ("crs", "error", "words"),
    [
        ("EPSG:3857", OutputError, "edge of the map"),
        ("+proj=ortho +lon_0=0", OutputError, "no position"),
        ("+proj=ob_tran +o_proj=longlat +o_lat_p=30 +lon_0=150", OutputError, "cannot hold"),
        ("EPSG:999999", UsageError, "--crs takes"),
        ("EPSG:4978", UsageError, "--crs takes"),
        ("north", UsageError, "--crs takes"),
    ],
)
def test_unfit_crs_is_refused(tmp_path, capfd, crs, error, words):
    scene = scene_of((50, 50), slanted((50, 50), lon=180))
    with pytest.raises(error, match=words):
        write(tmp_path / "e.tif", np.zeros((50, 50), np.uint8), scene, crs=crs)
    assert not list(tmp_path.iterdir()) and not capfd.readouterr().err
