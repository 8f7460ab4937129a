"""Plain rasters and arrays: scale, bands, validity and selections."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
import rasterio
import scipy.io
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from sar_edges.errors import InputError, ScaleError, UsageError
from sar_edges.scenes import ReadOptions, is_scene, open_scene

UTM = {"crs": "EPSG:32631", "transform": Affine(10, 0, 500000, 0, -10, 4800000)}
RNG = np.random.default_rng(0)
SLC = (RNG.normal(size=(60, 80)) + 1j * RNG.normal(size=(60, 80))) * 0.1
AMPLITUDE = np.abs(SLC)
FORMS = {"amplitude": lambda a: a, "intensity": np.square, "db": lambda a: 20 * np.log10(a)}


def read(source, **options):
    with open_scene(source, ReadOptions(**options)) as scene:
        return scene.read(scene.window)


def write(path, bands, tags=None, settings=None, **profile):
    bands = np.reshape(bands, (-1, *np.shape(bands)[-2:]))
    count, height, width = bands.shape
    profile = {"driver": "GTiff", "dtype": bands.dtype} | profile
    with rasterio.open(path, "w", width=width, height=height, count=count, **profile) as raster:
        raster.update_tags(**tags or {})
        for name, value in (settings or {}).items():
            setattr(raster, name, value)
        raster.write(bands)
    return path


def assert_amplitude(source, expected=AMPLITUDE, **options):
    amplitude, valid = read(source, **options)
    assert amplitude.dtype == np.float32 and valid.all()
    np.testing.assert_allclose(amplitude[0], expected, rtol=1e-4)


@given(st.sampled_from(list(FORMS)), st.integers(-12, 12), st.sampled_from(["f4", ">f8"]))
def test_any_scale_and_gain_give_the_same_pixels(scale, power, dtype):
    original = AMPLITUDE.copy()
    original[20, 30] = original[:, :5] = 0
    with np.errstate(divide="ignore"):
        stored = FORMS[scale](original * 10.0**power).astype(dtype)
    amplitude, valid = read(stored, scale=scale)
    np.testing.assert_allclose(amplitude[0], original * 10.0**power, rtol=1e-4)
    assert valid[:, 5:].all() and not valid[:, :5].any()


@pytest.mark.parametrize("gain", [1e-12, 1, 1e12])
def test_complex_data_and_pairs_give_their_modulus(gain, tmp_path):
    slc = (SLC * gain).astype(np.complex64)
    pair = np.stack([slc.real, slc.imag])
    for source in (slc, pair, np.moveaxis(pair, 0, -1), write(tmp_path / "iq.tif", pair)):
        assert_amplitude(source, AMPLITUDE * gain)
        with open_scene(source) as scene, open_scene(source, ReadOptions(looks=(2, 2))) as averaged:
            assert scene.is_complex and scene.calibration(scene.grid) is None
            np.testing.assert_array_equal(scene.read_channels(scene.grid, phase=True)[0][0], slc)
            assert averaged.read_channels(averaged.grid, phase=True)[0].dtype == np.float32


def test_a_scale_is_never_guessed(tmp_path):
    np.save(tmp_path / "amplitude.npy", AMPLITUDE)
    scipy.io.savemat(tmp_path / "a.mat", {"intensity": AMPLITUDE})
    filled = np.where(np.arange(80) < 60, -9999, AMPLITUDE)  # negative, but not in dB
    integers = write(tmp_path / "a.tif", (AMPLITUDE * 1000).astype("u2"))
    for source in (AMPLITUDE, filled, SLC.real, integers, *tmp_path.glob("a*")):
        with pytest.raises(ScaleError, match="--scale"):
            read(source)
    with pytest.raises(ScaleError, match="mostly negative"):
        read(FORMS["db"](AMPLITUDE), scale="amplitude")


HYP3 = "S1A_IW_20150621T120220_DVP_RTC10_G_g{}uned_4C44_VV.tif"


@pytest.mark.parametrize(
    ("name", "scale", "settings"),
    [
        ("a.tif", "db", {}),
        ("a.tif", "intensity", {"units": ["m2/m2"]}),
        ("a.tif", "intensity", {"descriptions": ["Sigma0_VV"]}),
        ("a.tif", "amplitude", {"descriptions": ["Amplitude_VV"]}),
        ("OPERA_L2_RTC-S1_T009-019294-IW2_S1A_30_v1.0_VV.tif", "intensity", {}),
        ("OPERA_L2_RTC-S1_T009-019294-IW2_S1A_30_v1.0_VV.tif", "db", {}),
        (HYP3.format("p"), "intensity", {}),
        (HYP3.format("a"), "amplitude", {}),
    ],
)
def test_the_scale_is_found_from_the_file(tmp_path, name, scale, settings):
    assert_amplitude(write(tmp_path / name, FORMS[scale](AMPLITUDE), settings=settings))


def test_packed_values_are_unpacked_first(tmp_path):
    packed = np.round((FORMS["db"](AMPLITUDE) + 60) * 100).astype("u2")
    settings = {"scales": [0.01], "offsets": [-30], "units": ["dB"]}
    amplitude, _ = read(write(tmp_path / "a.tif", packed, settings=settings))
    np.testing.assert_allclose(amplitude[0], AMPLITUDE * 10**1.5, rtol=1e-3)


def test_the_co_polarised_band_is_the_default(tmp_path):
    bands = np.stack([AMPLITUDE / 4, AMPLITUDE])
    named = write(tmp_path / "a.tif", bands, settings={"descriptions": ["VH", "VV"]})
    assert_amplitude(named, scale="amplitude")
    assert_amplitude(named, bands[0], scale="amplitude", bidx=1)
    assert_amplitude(named, bands[0], scale="amplitude", pol="vh")
    assert_amplitude(bands, bands[0], scale="amplitude")
    assert_amplitude(FORMS["db"](bands), bands[0])
    np.testing.assert_allclose(read(named, scale="amplitude", pol="VV+VH")[0], bands[::-1], 1e-6)
    with pytest.raises(InputError, match="no HH polarisation; it has VH, VV"):
        read(named, pol="HH")
    with pytest.raises(UsageError, match="from 1 to 2"):
        read(named, bidx=3)


def test_named_pairs_are_found_among_other_bands(tmp_path):
    bands = [SLC.real / 4, SLC.imag / 4, AMPLITUDE**2, abs(SLC.imag), abs(SLC.real)]
    names = ["i_IW1_VH", "q_IW1_VH", "Intensity_IW1_VH", "q_IW1_VV", "i_IW1_VV"]
    path = write(tmp_path / "a.tif", bands, settings={"descriptions": names})
    assert_amplitude(path)
    assert_amplitude(path, AMPLITUDE / 4, bidx=2)


def test_nodata_nan_and_masks_are_invalid(tmp_path):
    hole = np.zeros(SLC.shape, bool)
    hole[10:13, 20:22] = True
    masked = write(tmp_path / "masked.tif", AMPLITUDE)
    with rasterio.open(masked, "r+") as raster:
        raster.write_mask(~hole)
    imaginary = np.where(hole, 0, 1j * np.ceil(100 * AMPLITUDE)).astype("c8")  # no real part
    for source in (
        masked,
        np.ma.masked_array(AMPLITUDE, hole),
        np.where(hole, np.nan, SLC),
        np.where(hole, np.inf, AMPLITUDE),
        write(tmp_path / "a.tif", np.where(hole, -99.9, AMPLITUDE).astype("f4"), nodata=-99.9),
        write(tmp_path / "b.tif", imaginary, nodata=0, dtype="complex_int16"),
    ):
        amplitude, valid = read(source, scale="amplitude")
        np.testing.assert_array_equal(valid, ~hole)
        np.testing.assert_array_equal(amplitude[0] > 0, ~hole)


def test_zero_fill_is_invalid_but_dark_water_is_not():
    rows, cols = np.indices((200, 200))
    image = np.random.default_rng(1).exponential(4, rows.shape).astype("u2")  # 22% zeros
    image[100:105, 100:105] = 0
    assert read(image, scale="intensity")[1][4:-4, 4:-4].all()
    fringe = (cols + rows / 5 < 30) | (np.hypot(rows - 60, cols - 120) < 14) | (rows == 199)
    valid = read(np.where(fringe, 0, image + 1), scale="intensity")[1]
    np.testing.assert_array_equal(valid, ~fringe)
    np.testing.assert_array_equal(read(np.where(fringe, 0, -1.0 - image / 4))[1], ~fringe)  # in dB


def test_the_callers_array_is_left_alone():
    image = np.float32(AMPLITUDE)
    image[3, 3] = np.nan
    before = image.copy()
    read(image, scale="amplitude")[0].fill(0)
    np.testing.assert_array_equal(image, before)


def test_looks_average_intensity(tmp_path):
    expected = np.sqrt((AMPLITUDE[:, :78] ** 2).reshape(30, 2, 26, 3).mean(axis=(1, 3)))
    assert_amplitude(SLC, expected, looks=(2, 3))
    assert_amplitude(SLC, expected[5:9, 2:8], looks=(2, 3), window=(2, 5, 6, 4))
    with pytest.raises(UsageError, match="exceeds"):
        read(SLC, looks=(100, 1))


def test_a_stack_gives_a_channel_for_each_date(tmp_path):
    dates = np.stack([AMPLITUDE, AMPLITUDE[::-1], AMPLITUDE * 2])
    dates[1, 5, 5] = np.nan
    paths = [write(tmp_path / f"{i}.tif", date, **UTM) for i, date in enumerate(dates)]
    for source in (dates, paths):
        amplitude, valid = read(source, stack=True, scale="amplitude")
        assert valid.all()  # the other dates have that pixel
        np.testing.assert_allclose(amplitude, np.nan_to_num(dates), rtol=1e-6)
        with open_scene(source, ReadOptions(stack=True, scale="amplitude")) as scene:
            assert np.argwhere(~scene.read_channels(scene.grid)[1]).tolist() == [[1, 5, 5]]
    moved = UTM | {"transform": UTM["transform"] @ Affine.translation(3.5, 0)}
    for other in (AMPLITUDE[1:], write(tmp_path / "moved.tif", AMPLITUDE, **moved)):
        with pytest.raises(InputError, match="co-registered"):
            read([paths[0], other], stack=True, scale="amplitude")


def test_colour_pictures_are_for_optical_models(tmp_path):
    photo = np.random.default_rng(2).integers(0, 256, (20, 30, 3), "u1")
    Image.fromarray(photo).save(tmp_path / "photo.png")
    Image.fromarray(photo).quantize().save(tmp_path / "palette.png")
    for source in (photo, tmp_path / "photo.png", tmp_path / "palette.png"):
        with pytest.raises(InputError, match="colour picture"):
            read(source, scale="amplitude")
    colours = read(tmp_path / "photo.png", optical=True)[0]
    np.testing.assert_allclose(colours, np.moveaxis(photo, -1, 0) / 255, rtol=1e-6)
    Image.fromarray(photo[..., 0]).convert("RGB").save(tmp_path / "grey.png")
    assert_amplitude(tmp_path / "grey.png", photo[..., 0], scale="amplitude")


def test_array_files(tmp_path):
    np.save(tmp_path / "a.npy", np.asfortranarray(SLC))
    assert_amplitude((tmp_path / "a.npy").rename(tmp_path / "Été 1.NPY"))
    scipy.io.savemat(tmp_path / "a.mat", {"note": "text", "looks": 1, "image": SLC})
    assert_amplitude(tmp_path / "a.mat")
    scipy.io.savemat(tmp_path / "b.mat", {"before": SLC / 2, "after": SLC})
    assert_amplitude(tmp_path / "b.mat", bidx=2)
    with pytest.raises(InputError, match="1 for before, 2 for after"):
        read(tmp_path / "b.mat")


def test_arrays_need_no_gdal():
    code = (
        "import sys, numpy; from sar_edges.scenes import open_scene;"
        "scene = open_scene(numpy.ones((1, 1), complex)); scene.read(scene.grid);"
        "assert not {'rasterio', 'affine', 'h5py'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("suffix", [".tif", ".npy", ".mat", ".png", ".jpg", ".img"])
@pytest.mark.parametrize("share", [0, 0.002, 0.6])
def test_a_truncated_file_is_named(tmp_path, suffix, share, capfd):
    path, image = tmp_path / f"cut{suffix}", (AMPLITUDE * 500).astype("u1")
    savers = {".npy": np.save, ".mat": lambda p, a: scipy.io.savemat(p, {"a": a})}
    savers[".img"] = lambda p, a: write(p, a, driver="ENVI")
    savers.get(suffix, lambda p, a: Image.fromarray(a).save(p))(path, image)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match=path.name):
        read(path, scale="amplitude")
    assert not capfd.readouterr().err


def test_what_is_not_an_image_is_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("no raster")
    np.save(tmp_path / "objects.npy", np.array([[{}]]), allow_pickle=True)
    arrays = np.ones(5), np.ones((0, 5)), np.ones((2, 3, 4, 5)), np.array([["a"]]), None
    for source in (*tmp_path.iterdir(), tmp_path, *arrays):
        with pytest.raises(InputError):
            read(source, scale="amplitude")
    with pytest.raises(UsageError, match="does not exist"):
        read(tmp_path / "absent.tif")
    assert [path.name for path in tmp_path.iterdir() if is_scene(path)] == ["objects.npy"]


def test_absurd_dimensions_are_refused(tmp_path):
    (tmp_path / "a.vrt").write_text(
        '<VRTDataset rasterXSize="2000000000" rasterYSize="2000000000">'
        '<VRTRasterBand dataType="CInt16" band="1"/></VRTDataset>'
    )
    one_block = {"blockysize": 10**5, "compress": "zstd", "sparse_ok": True, "dtype": "uint16"}
    rasterio.open(tmp_path / "a.tif", "w", "GTiff", 10**4, 10**5, 1, **one_block).close()
    rasterio.open(tmp_path / "b.tif", "w", "GTiff", 1, 1, 9999, dtype="uint8").close()
    with (tmp_path / "a.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**9, 10**9)}
        np.lib.format.write_array_header_1_0(file, header)
    for source in (*tmp_path.iterdir(), np.broadcast_to(1j, (10**6, 10**6))):
        with pytest.raises(InputError):
            open_scene(source, ReadOptions(scale="amplitude"))


@pytest.mark.parametrize(
    "options",
    [
        {"scale": "power"}, {"bidx": 0}, {"window": (0, 0, 0, 5)}, {"window": (1.5, 0, 5, 5)},
        {"looks": (0, 1)}, {"looks": 4}, {"burst": "0"}, {"burst": "1,3"}, {"pol": "XX"},
        {"bounds": (0, 5, 1, 4)}, {"bounds": (0, 0, np.nan, 1)}, {"dem": "dem.tif"},
        {"geoid": "geoid.tif"}, {"dem": "dem.tif", "dem_datum": "egm96"}, {"burst": 1},
        {"swath": "IW1"}, {"window": (80, 0, 5, 5)},
    ],
)  # fmt: skip
def test_wrong_options_are_named(options):
    with pytest.raises(UsageError, match=f"--{next(iter(options))}"):
        read(SLC, **options)


def test_options_have_one_form():
    typed = ReadOptions(scale="dB", pol="vv+vh", swath=["iw1,IW2"], burst="3-4", looks=[1, 4])
    assert pickle.loads(pickle.dumps(typed)) == ReadOptions(
        scale="db", pol=("VV", "VH"), swath=("IW1", "IW2"), burst=(3, 4), looks=(1, 4)
    )


def test_info(cli, tmp_path):
    path = write(tmp_path / "a.tif", AMPLITUDE, {"datetime": "2024-01-23T08:47:48Z"}, **UTM)
    unknown = cli("info", path)
    assert unknown.code == 0 and "pass --scale" in unknown.out and "EPSG:32631" in unknown.out
    found = json.loads(cli("info", path, "--json", "--scale", "intensity", "--looks", 2, 2).out)
    assert (found["width"], found["height"], found["scale"]) == (40, 30, "intensity")
    assert found["spacing_m"] == pytest.approx([20, 20], 1e-3)
    assert found["start_time"] == "2024-01-23T08:47:48+00:00"
    assert cli("info", tmp_path / "absent.tif").code == 2


@pytest.mark.parametrize(
    ("pattern", "scale", "share"),
    [
        ("s1-slc-azores/*.tiff", "complex", 1),
        ("s1-slc-gcps-edge/*", "complex", 0.24),
        ("s1-grd-gcps/*vv*", "amplitude", 0.98),
        ("s1-grd-db-pyrosar/*", "db", 1),
        ("opera-rtc/*", "intensity", 0.347),
        ("tsx-slc-merlin/*", "complex", 1),
        ("nisar-format/SanAnd*", "complex", 1),
        ("nisar-format/calib*", "complex", 1),
        ("nisar-format/REE*", "complex", 1),
    ],
)
def test_real_files(data_dir, pattern, scale, share):
    with open_scene(next(data_dir.glob(pattern))) as scene:
        amplitude, valid = scene.read(scene.grid)
        assert scene.describe()["scale"] == scale
    assert np.isfinite(amplitude).all()
    assert valid.all() if share == 1 else valid.mean() == pytest.approx(share, abs=0.02)
