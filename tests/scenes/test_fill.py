"""Fill and the fringes beside it are invalid, and dark or clipped ground is not."""

import numpy as np
import pytest
from affine import Affine
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio.warp import Resampling, reproject
from scipy import ndimage
from test_scenes import UTM, read, write

import sar_edges
from sar_edges.scenes import ReadOptions, open_scene
from sar_edges.scenes.fill import erase_small
from sar_edges.window import Window

ROWS, COLS = np.indices((384, 384))
BOARD = np.where((ROWS // 64 + COLS // 64) % 2, 0.1, 0.1 / 10**0.5)
WEDGE = COLS + ROWS / 5 < 90
LAKE = np.hypot(ROWS - 200, COLS - 230) < 90


def speckled(mean=BOARD, looks=4, seed=0):
    noise = np.random.default_rng(seed).gamma(looks, 1 / looks, ROWS.shape)
    return np.float32(mean * noise)


def stretched(power):
    """An 8-bit picture of -20 to 0 dB."""
    return np.round((10 * np.log10(power) + 20) * 255 / 20).clip(0, 255).astype("u1")


FIELDS = speckled()
FILLED = {
    "-99 dB": (10 * np.log10(FIELDS), -99, None),
    "-30 dB": (10 * np.log10(FIELDS), -30, None),
    "0 dB": (10 * np.log10(FIELDS), 0, None),
    "1e-7": (FIELDS, 1e-7, "intensity"),
    "1": (FIELDS, 1, "intensity"),
    "-9999": (FIELDS, -9999, "intensity"),
    "65535": ((FIELDS**0.5 * 600).astype("u2"), 65535, "amplitude"),
    "an ordinary number": ((FIELDS**0.5 * 600).astype("u2"), 150, "amplitude"),
    "white": (stretched(FIELDS), 255, "amplitude"),
    "filtered": (ndimage.gaussian_filter(FIELDS, 3), 1e-7, "intensity"),
    "enlarged": (FIELDS[:96, :96].repeat(4, 0).repeat(4, 1), 1e-7, "intensity"),
    "complex": (FIELDS * np.exp(1j * ROWS), -9999 - 9999j, None),
}


@pytest.mark.parametrize("kind", FILLED)
@pytest.mark.parametrize("area", [WEDGE, ROWS > 380, COLS > 40], ids=["wedge", "rows", "most"])
def test_a_constant_area_on_the_border_is_fill(kind, area):
    image, value, scale = FILLED[kind]
    valid = read(np.where(area, value, image).astype(image.dtype), scale=scale)[1]
    assert not valid[area].any()
    assert valid[~ndimage.binary_dilation(area, iterations=6)].all() and valid[~area].mean() > 0.9


def test_fill_inside_a_frame_of_nodata_and_far_from_all_other_values():
    framed = np.pad(np.where(WEDGE, 1, FIELDS), 9, constant_values=np.nan)
    np.testing.assert_array_equal(read(framed, scale="intensity")[1][9:-9, 9:-9], ~WEDGE)
    np.testing.assert_array_equal(read(np.where(LAKE, -99, 10 * np.log10(FIELDS)))[1], ~LAKE)
    assert read(np.where(LAKE, 1, FIELDS), scale="intensity")[1].all()  # a saturated town


@pytest.mark.parametrize("value", [0, 1e-7])
@pytest.mark.parametrize("degrees", [8, 30, 45, 70, 120])
def test_a_slanted_gap_is_fill(degrees, value):
    angle = np.radians(degrees)
    gap = np.abs((ROWS - 190) * np.cos(angle) - (COLS - 190) * np.sin(angle)) < 1
    image = np.where(gap, value, speckled(0.1))
    np.testing.assert_array_equal(read(image, scale="intensity")[1], ~gap)


@pytest.mark.parametrize("level", [-19, -22, -24, -25])
@pytest.mark.parametrize("water", [LAKE, COLS > 250], ids=["lake", "sea"])
def test_clipped_water_is_valid(level, water):
    power = speckled(np.where(water, 10 ** (level / 10), BOARD))
    assert read(stretched(power), scale="amplitude")[1].mean() > 0.99
    assert read(10 * np.log10(power).clip(-2, 0))[1].mean() > 0.99


@pytest.mark.parametrize("level", [-17, -20, -22])
def test_fill_beside_clipped_water_is_not(level):
    picture = stretched(speckled(np.where(ROWS > 150, 10 ** (level / 10), BOARD)))
    valid = read(np.where(WEDGE | (COLS > 340), 0, picture), scale="amplitude")[1]
    assert valid[WEDGE].mean() < 0.1 and valid[:, 341:].mean() < 0.1 and valid[:, 110:320].all()


def test_a_clean_picture_keeps_its_edges():
    disc = np.where(LAKE, 200, 0).astype("u1")
    for picture in (BOARD, disc, disc + 20, ndimage.gaussian_filter(disc + 1.0, 2), ROWS // 8 * 5):
        assert read(picture, scale="amplitude")[1].all()
    black, grey = (sar_edges.detect(disc.clip(low), "gr", scale="amplitude") for low in (0, 20))
    assert black.edges.sum() > 500 and (black.edges == grey.edges).all()
    assert not read(np.zeros((50, 50)), scale="amplitude")[1].any()


def warped(image, value, resampling, degrees=12, zoom=1.0):
    """Geocode an image whose fill is not declared. The second result is where that matters."""
    turned = UTM["transform"] @ Affine.rotation(degrees, (192, 192)) @ Affine.scale(1 / zoom)
    results = []
    for each in (value, 2 * value + 1):
        results.append(np.full(image.shape, value, "f4"))
        reproject(
            np.where(WEDGE, each, image).astype("f4"), results[-1], src_transform=UTM["transform"],
            src_crs=UTM["crs"], dst_transform=turned, dst_crs=UTM["crs"], resampling=resampling,
            init_dest_nodata=False,
        )  # fmt: skip
    return results[0], (results[1] - results[0]) / (value + 1)


@pytest.mark.parametrize("resampling", [Resampling.bilinear, Resampling.cubic, Resampling.lanczos])
@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize(("value", "scale"), [(0, "amplitude"), (-99, "db"), (-9999, "db")])
def test_a_fringe_left_by_resampling_is_not_outlined(resampling, declared, value, scale):
    flat = speckled(0.1, looks=10)
    image, share = warped(flat**0.5 if value == 0 else 10 * np.log10(flat), value, resampling)
    if declared:
        image[np.isclose(image, value, atol=1e-6)] = np.nan
    result = sar_edges.detect(image, "gr", scale=scale)
    assert result.valid[np.abs(share) > 0.2].sum() < 30  # of some 1,200 along the outline
    assert result.edges[ndimage.binary_dilation(~result.valid, iterations=8)].sum() < 10


@pytest.mark.parametrize("looks", [1, 4, 30])
def test_a_sharp_outline_loses_nothing(looks):
    hole = WEDGE | LAKE
    image = np.where(hole, np.nan, speckled(0.1, looks))
    np.testing.assert_array_equal(read(image, scale="intensity")[1], ~hole)


@pytest.fixture(scope="module")
def awkward():
    """Scenes with every kind of fill, and their validity when read whole."""
    picture = stretched(speckled(np.where(ROWS > 150, 10 ** (-1.7 - COLS / 400), BOARD)))
    picture[WEDGE | (abs(ROWS - COLS / 3 - 20) < 1)] = 0
    fringed = warped(speckled(looks=2) ** 0.5, 0, Resampling.bilinear, degrees=-10.5)[0]
    images = [np.tile(each, (2, 2)) for each in (picture, fringed)]
    scenes = [open_scene(image, ReadOptions(scale="amplitude")) for image in images]
    return [(scene, scene.read(scene.grid)[1]) for scene in scenes]


@settings(max_examples=60)
@given(st.integers(0, 1), st.integers(0, 767), st.integers(0, 767), st.integers(1, 200))
def test_validity_does_not_depend_on_the_window(awkward, which, col, row, size):
    scene, valid = awkward[which]
    window = Window(col, row, size, 201 - size).intersection(scene.grid)
    np.testing.assert_array_equal(scene.read(window)[1], valid[window.slices])


@given(st.integers(0, 999), st.integers(2, 12))
def test_small_areas_are_erased(seed, least):
    mask = np.random.default_rng(seed).random((30, 40)) < 0.35
    labels, _ = ndimage.label(mask, np.ones((3, 3)))
    spans = [max(each.stop - each.start for each in box) for box in ndimage.find_objects(labels)]
    erase_small(mask, least)
    np.testing.assert_array_equal(mask, np.array([0, *spans])[labels] >= least)


def test_nodata_replaces_the_files_own(cli, tmp_path):
    image = np.where(LAKE, np.float32(0.3), np.where(WEDGE, 0, FIELDS))
    path = write(tmp_path / "a.tif", image, nodata=0)
    np.testing.assert_array_equal(read(path, scale="intensity", nodata=0.3)[1], ~LAKE & ~WEDGE)
    assert read(path, scale="intensity", nodata="null")[1].all()
    assert '"nodata": "-9999"' in cli("info", path, "--json", "--nodata", "-9999").out
    assert cli("info", path, "--nodata", "black").code == 2


@pytest.mark.parametrize(("pol", "noise", "water"), [("vv", 22, 26), ("vh", 9, 18)])
def test_an_old_grd_is_known_by_its_name_and_keeps_calm_water(tmp_path, pol, noise, water):
    mean = np.select([COLS < 20, COLS < 60, COLS > 220], [0, noise, water], 150)
    path = tmp_path / f"s1a-iw-grd-{pol}-20160105t052555-20160105t052620-009357-00d8a1-001.tiff"
    valid = read(write(path, np.round(mean * speckled(1, 4.4) ** 0.5).astype("u2")))[1]
    assert not valid[:, :60].any() and valid[:, 80:].mean() > 0.99
