"""netCDF, Zarr and DataArrays: variables, dates, and axes in any order."""

import json

import numpy as np
import pytest
import xarray
from rasterio.crs import CRS
from rasterio.shutil import copy
from test_products import CORNER, X, Y
from test_scenes import AMPLITUDE, UTM, assert_amplitude, read, write

import sar_edges
from sar_edges.errors import InputError
from sar_edges.scenes import ReadOptions, is_scene, open_scene

DATES = np.stack([AMPLITUDE, AMPLITUDE[::-1], AMPLITUDE[:, ::-1]])
PLACE = {"y": Y, "x": X, "spatial_ref": ((), 0, {"crs_wkt": CRS.from_epsg(32631).to_wkt()})}


def cube():
    about = {"units": "m2 m-2", "grid_mapping": "spatial_ref"}
    images = {"angle": DATES * 9, "VH": DATES**2 / 4, "VV": DATES**2}
    variables = {name: (("time", "y", "x"), values, about) for name, values in images.items()}
    return xarray.Dataset(variables, PLACE | {"time": [0.0, 12, 24]})


def write_netcdf(folder, dataset):
    dataset.to_netcdf(folder / "a.nc", engine="scipy")
    return folder / "a.nc"


def write_zarr(folder, dataset):
    """Version 2 as xarray writes it, with one uncompressed chunk for each variable."""
    (root := folder / "a.zarr").mkdir()
    (root / ".zgroup").write_text('{"zarr_format": 2}')
    for name, variable in dataset.variables.items():
        (root / name).mkdir()
        layout = {"shape": variable.shape, "chunks": variable.shape, "dtype": variable.dtype.str}
        layout |= {"zarr_format": 2, "order": "C"} | dict.fromkeys(
            ["compressor", "filters", "fill_value"]
        )
        (root / name / ".zarray").write_text(json.dumps(layout))
        attributes = variable.attrs | {"_ARRAY_DIMENSIONS": variable.dims}
        (root / name / ".zattrs").write_text(json.dumps(attributes))
        (root / name / (".".join("0" * variable.ndim) or "0")).write_bytes(
            variable.values.tobytes()
        )
    return root


@pytest.mark.parametrize("save", [write_netcdf, write_zarr, lambda _, dataset: dataset.VV])
@pytest.mark.parametrize("order", ["time y x", "time x y", "y x time", "x time y"])
def test_a_cubes_axes_are_taken_from_their_names(tmp_path, save, order):
    source = save(tmp_path, cube().transpose(*order.split()))
    assert_amplitude(source)
    with open_scene(source, ReadOptions(stack=True)) as scene:
        np.testing.assert_allclose(scene.read(scene.grid)[0], DATES, rtol=1e-6)
        assert (scene.geolocation.crs, scene.geolocation.affine) == ("EPSG:32631", CORNER)


@pytest.mark.parametrize("save", [write_netcdf, write_zarr])
def test_variables_are_bands(tmp_path, save, cli):
    path = save(tmp_path, cube().isel(y=slice(None, None, -1)))  # from the south, yet read north-up
    assert is_scene(path)
    assert_amplitude(path, AMPLITUDE / 2, pol="VH")
    assert len(read(path, pol="VV+VH", stack=True)[0]) == 6
    assert cli("detect", path, "--model", "gr", "-o", tmp_path / "edges.tif").code == 0


def test_unrelated_variables_are_offered(tmp_path):
    path = write_netcdf(tmp_path, cube().rename(VV="one", VH="two"))
    with pytest.raises(InputError, match=r"give one of these.*two") as caught:
        read(path)
    assert_amplitude(str(caught.value).split()[-1])
    assert_amplitude(f"netcdf:{path}:two", AMPLITUDE / 2)


def test_a_truncated_netcdf_is_refused(tmp_path):
    path = write_netcdf(tmp_path, cube())
    path.write_bytes(path.read_bytes()[:-9000])
    with pytest.raises(InputError, match="truncated"):
        read(path)


def test_polarisations_along_an_axis(tmp_path):
    both = cube()[["VH", "VV"]].to_dataarray("pol").to_dataset(name="sigma0")
    assert_amplitude(write_zarr(tmp_path, both.assign_coords(pol=both.pol.astype("U2"))))


@pytest.mark.parametrize("place", [UTM, {}])
def test_a_netcdf_that_gdal_wrote(tmp_path, place):
    copy(write(tmp_path / "a.tif", DATES, **place), tmp_path / "a.nc", driver="netCDF")
    with open_scene(tmp_path / "a.nc", ReadOptions(scale="amplitude", stack=True)) as scene:
        np.testing.assert_allclose(scene.read(scene.grid)[0], DATES, rtol=1e-6)
        assert (scene.geolocation and scene.geolocation.affine) == place.get("transform")


def test_a_dataarrays_map_lines_up_with_it():
    source = cube().VV[0].transpose("x", "y")
    source[7, 3] = np.nan
    np.testing.assert_array_equal(sar_edges.detect(source, "gr").valid, source.notnull())
