"""Products other than Sentinel-1's own: OPERA, NISAR, SNAP, MATLAB 7.3, netCDF and xarray."""

import struct

import h5py
import numpy as np
import pytest
import xarray
from affine import Affine
from PIL import Image
from test_scenes import AMPLITUDE, SLC, assert_amplitude, read, write

from sar_edges.errors import InputError
from sar_edges.scenes import ReadOptions, open_scene
from sar_edges.scenes.dataarrays import as_dataarray

X, Y = 500002.5 + 5 * np.arange(80), 4799995 - 10.0 * np.arange(60)
CORNER = Affine(5, 0, 500000, 0, -10, 4800000)


def write_hdf5(path, groups, **options):
    with h5py.File(path, "w", **options) as file:
        for group, datasets in groups.items():
            for name, values in datasets.items():
                file[f"{group}/{name}"] = values
    return path


def test_opera_cslc(tmp_path):
    data = {"VV": SLC, "flattening_phase": SLC.real, "projection": 32631}
    groups = {
        "data": data | {"x_coordinates": X, "y_coordinates": Y},
        "identification": {"zero_doppler_start_time": "2022-12-28 16:16:51.013157"},
    }
    path = write_hdf5(tmp_path / "a.h5", groups)
    assert_amplitude(path)
    with open_scene(path) as scene:
        assert (scene.geolocation.crs, scene.geolocation.affine) == ("EPSG:32631", CORNER)
        assert scene.start_time.microsecond == 13157
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(InputError, match="truncated"):
        read(path)


def test_nisar_gcov(tmp_path):
    mask = np.ones(SLC.shape, "u1")
    mask[:2], mask[-1] = 0, 255
    terms = {"HHHH": AMPLITUDE**2, "HVHV": AMPLITUDE**2 / 4, "HHHV": SLC, "mask": mask}
    grid = {"xCoordinates": X, "yCoordinates": Y, "projection": 32631}
    path = write_hdf5(tmp_path / "a.h5", {"science/LSAR/GCOV/grids/frequencyA": terms | grid})
    amplitude, valid = read(path, pol="HH+HV")
    np.testing.assert_array_equal(valid, mask == 1)
    np.testing.assert_allclose(amplitude, [AMPLITUDE * valid, AMPLITUDE * valid / 2], rtol=1e-6)
    with pytest.raises(InputError, match="frequencies A"):
        read(path, swath="B")


def test_nisar_rslc(tmp_path):
    halves = np.zeros(SLC.shape, [("r", "f2"), ("i", "f2")])
    halves["r"], halves["i"] = 30000, 40000  # the square of either overflows float16
    heights, times, ranges = np.array([-500.0, 0, 500]), np.array([-1.0, 61]), np.array([0.0, 200])
    height, time, reach = np.meshgrid(heights, times, ranges, indexing="ij")
    root = "science/LSAR/RSLC/"
    spans = {"validSamplesSubSwath1": [[5, 30]] * 60, "validSamplesSubSwath2": [[40, 80]] * 60}
    groups = {
        root + "swaths": {"zeroDopplerTime": np.arange(60.0)},
        root + "swaths/frequencyA": {"HH": halves, "slantRange": 2.0 * np.arange(80), **spans},
        root + "swaths/frequencyB": {"HH": SLC[:, :20]},
        root + "metadata/processingInformation/parameters": {"referenceTerrainHeight": [100.0]},
        root + "metadata/geolocationGrid": {
            "heightAboveEllipsoid": heights, "zeroDopplerTime": times, "slantRange": ranges,
            "coordinateX": 10 + (reach + height) * 1e-5, "coordinateY": 50 + time * 1e-4,
            "epsg": 4326,
        },
    }  # fmt: skip
    path = write_hdf5(tmp_path / "a.h5", groups)
    with open_scene(path) as scene:
        amplitude, valid = scene.read(scene.grid)
        assert scene.geolocation.xy(20.5, 10.5) == pytest.approx((10.0012, 50.002), abs=1e-7)
    assert np.flatnonzero(~valid[0]).tolist() == [*range(5), *range(30, 40)]
    np.testing.assert_allclose(amplitude[0][valid], 50000, rtol=1e-3)
    assert_amplitude(path, AMPLITUDE[:, :20], swath="b")


@pytest.mark.parametrize("shuffle", [False, True])
def test_compressed_chunks_are_decoded_as_hdf5_decodes_them(tmp_path, shuffle):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        storage = {"chunks": (32, 24), "compression": "gzip", "shuffle": shuffle}
        image = file.create_dataset(
            "science/LSAR/GSLC/grids/frequencyA/HH", (60, 80), "c8", **storage
        )
        image[:, :72] = SLC[:, :72]  # the last column of chunks is never written
        expected, first = image[()], image.id.get_chunk_info(0)
    for threads in (1, 3):
        with open_scene(path, threads=threads) as scene:
            np.testing.assert_array_equal(scene.read_channels(scene.grid, True)[0][0], expected)
    np.memmap(path)[first.byte_offset + first.size // 2] ^= 1
    with pytest.raises(InputError, match="damaged"):
        read(path)


def test_an_absurd_hdf5_image_is_refused(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset(
            "science/LSAR/GSLC/grids/frequencyA/HH", (10**8,) * 2, "c8", chunks=True
        )
    with pytest.raises(InputError, match="limits"):
        read(tmp_path / "a.h5")


def test_other_containers_go_to_gdal(tmp_path):
    images = {"Sigma0_VH": AMPLITUDE / 2, "Sigma0_VV": AMPLITUDE, "angle": AMPLITUDE * 9}
    assert_amplitude(write_hdf5(tmp_path / "a.h5", {"bands": images}), scale="amplitude")
    path = write_hdf5(tmp_path / "b.h5", {"bands": {"one": AMPLITUDE, "two": AMPLITUDE}})
    with pytest.raises(InputError, match=r"give one of these.*bands/two") as caught:
        read(path)
    assert_amplitude(str(caught.value).split()[-1], scale="amplitude")


def test_matlab_7_3(tmp_path):
    parts = np.rec.fromarrays([SLC.real.T, SLC.imag.T], names="real,imag")
    assert_amplitude(write_hdf5(tmp_path / "a.mat", {"": {"z": parts}}, userblock_size=512))


def dimap(bands, rest=""):
    infos = "".join(
        f"<Spectral_Band_Info><BAND_NAME>{name}</BAND_NAME><PHYSICAL_UNIT>{unit}</PHYSICAL_UNIT>"
        "<NO_DATA_VALUE_USED>true</NO_DATA_VALUE_USED><NO_DATA_VALUE>0.0</NO_DATA_VALUE>"
        "</Spectral_Band_Info>"
        for name, unit in bands.items()
    )
    described = f"<Image_Interpretation>{infos}</Image_Interpretation>"
    return f"<Dimap_Document>{described}{rest}</Dimap_Document>"


def test_snap_dimap(tmp_path):
    data = tmp_path / "a.data"
    (data / "tie_point_grids").mkdir(parents=True)
    slc = SLC.copy()
    slc.real[7, 7] = 0  # equal to the nodata, yet a sample like any other
    images = {"i_VH": slc.real / 2, "q_VH": slc.imag / 2, "i_VV": slc.real, "q_VV": slc.imag}
    ties = {"latitude": [[50.0, 50], [49, 49]], "longitude": [[10.0, 11], [10, 11]]}
    for name, values in (images | {f"tie_point_grids/{k}": v for k, v in ties.items()}).items():
        write(data / f"{name}.img", values, driver="ENVI")
    grids = (
        "<Tie_Point_Grids><Tie_Point_Grid_Info><TIE_POINT_GRID_NAME>latitude</TIE_POINT_GRID_NAME>"
        "<OFFSET_X>0.5</OFFSET_X><OFFSET_Y>0.5</OFFSET_Y><STEP_X>79</STEP_X><STEP_Y>59</STEP_Y>"
        "</Tie_Point_Grid_Info></Tie_Point_Grids>"
    )
    units = dict(zip(images, ["real", "imaginary"] * 2, strict=True))
    (tmp_path / "a.dim").write_text(dimap(units, grids))
    for source in (tmp_path / "a.dim", data, data / "q_VV.img"):
        assert_amplitude(source, abs(slc))
        with open_scene(source) as scene:
            assert scene.geolocation.xy(59.5, 79.5) == pytest.approx((11, 49))


@pytest.mark.parametrize("big", [False, True])
def test_a_snap_geotiff_names_its_bands_in_a_private_tag(tmp_path, big):
    tags = {65000: dimap({"Sigma0_VV": "intensity"})}
    Image.fromarray(np.float32(AMPLITUDE**2)).save(tmp_path / "a.tif", tiffinfo=tags, big_tiff=big)
    assert_amplitude(tmp_path / "a.tif")


def test_a_dataarray_keeps_its_coordinates():
    coords = {"y": Y, "x": X, "pol": ["VH", "VV"], "spatial_ref": 0, "angle": ("x", X / 1e4)}
    values = np.dstack([AMPLITUDE**2 / 4, AMPLITUDE**2])
    source = xarray.DataArray(values, coords, ("y", "x", "pol"), attrs={"units": "m2 m-2"})
    assert_amplitude(source)
    assert_amplitude(source.expand_dims(time=1).sel(pol="VH"), AMPLITUDE / 2)
    with open_scene(source, ReadOptions(looks=(2, 4), window=(1, 2, 5, 3))) as scene:
        result = as_dataarray(source, scene, np.zeros((3, 5)), "edges")
    assert result.dims == ("y", "x") and set(result.coords) == {"y", "x", "spatial_ref", "angle"}
    np.testing.assert_allclose(result.x, 500030 + 20 * np.arange(5))
    np.testing.assert_allclose(result.y, 4799950 - 20 * np.arange(3))


def test_the_real_cslc_is_placed_as_gdal_places_it(data_dir):
    path = next(data_dir.glob("opera-cslc/*.h5"))
    with open_scene(path) as ours, open_scene(f'NETCDF:"{path}":/data/VV') as theirs:
        assert ours.geolocation.affine == theirs.geolocation.affine
        assert ours.geolocation.crs == "EPSG:32605"


def snap_geotiff(path, shape, tags=(), count=1):
    """As SNAP writes it: big-endian, each band one strip. The pixels are left as a hole."""
    size = 4 * shape[0] * shape[1]
    entries = {
        256: ("I", [shape[1]]), 257: ("I", [shape[0]]), 258: ("H", [32] * count), 259: ("H", [1]),
        262: ("H", [1]), 273: ("I", [2**16 + size * i for i in range(count)]), 277: ("H", [count]),
        278: ("I", [shape[0]]), 279: ("I", [size] * count), 284: ("H", [2]),
        339: ("H", [3] * count), **dict(tags),
    }  # fmt: skip
    table, rest = b"", b""
    for tag, (kind, values) in sorted(entries.items()):
        content = struct.pack(f">{len(values)}{kind}", *values)
        if len(content) > 4:
            content, rest = struct.pack(">I", 1024 + len(rest)), rest + content
        table += struct.pack(">HHI4s", tag, {"H": 3, "I": 4, "d": 12}[kind], len(values), content)
    with path.open("wb") as file:
        file.write(
            (b"MM\0*" + struct.pack(">IH", 8, len(entries)) + table).ljust(1024, b"\0") + rest
        )
        file.truncate(2**16 + size * count)
    return path


def test_a_full_size_snap_geotiff_with_two_bands(tmp_path):
    path = snap_geotiff(tmp_path / "a.tif", (16700, 25300), count=2)
    np.memmap(path, ">f4", "r+", 2**16, (2, 16700, 25300))[1, -60:, -80:] = AMPLITUDE
    assert_amplitude(path, scale="amplitude", bidx=2, window=(25220, 16640, 80, 60))


def test_tie_points_win_over_the_pixel_scale_that_snap_adds(tmp_path):
    def place(row, col):
        return 10 - col * 1e-3 + row * 2e-4, 50 + row * 1e-3 + col * 2e-4

    ties = [(c, r, 0, *place(r, c), 0) for r in (0.5, 30.5, 59.5) for c in (0.5, 40.5, 79.5)]
    keys = [1, 1, 0, 3, 1024, 0, 1, 2, 1025, 0, 1, 1, 2048, 0, 1, 4326]
    tags = {33550: ("d", [1, 1, 0]), 33922: ("d", np.ravel(ties)), 34735: ("H", keys)}
    path = snap_geotiff(tmp_path / "a.tif", (60, 80), tags)
    with open_scene(path, ReadOptions(scale="amplitude")) as scene:
        assert scene.geolocation.lonlat(50, 70) == pytest.approx(place(50, 70), abs=1e-5)


def test_opera_rtcs_metadata_file_points_to_the_image(tmp_path):
    groups = {"identification": {"productType": "RTC-S1"}, "data": {"projection": 32631}}
    with pytest.raises(InputError, match=r"_VV\.tif"):
        read(write_hdf5(tmp_path / "a.h5", groups))


def test_iceyes_own_files(data_dir):
    for path in data_dir.glob("iceye-format/*"):
        with open_scene(path) as scene:
            assert scene.is_complex == ("SLC" in path.name) and scene.read(scene.grid)[1].all()
            assert scene.geolocation.lonlat(0.5, 0.5) == pytest.approx((-6.2818, 37.417), abs=5e-4)
