"""Any legal name reaches exactly that file, and a producer's folder gives its scenes."""

import os
import shutil
import zipfile

import numpy as np
import pytest
import scipy.io
from safe_products import Layout, write_product, zip_product
from test_cubes import cube, write_netcdf, write_zarr
from test_products import write_hdf5
from test_scenes import AMPLITUDE, SLC, UTM, assert_amplitude, read, write

from sar_edges.batch.inputs import find_scenes
from sar_edges.scenes import open_scene, scene_stem

NAMES = [
    "s1!a", "a;b", "a#b", "a?b=c", "a%20b", "a{b", "}a", "zip:a", "NETCDF:a", "s3:a", 'a"b', "a\\b",
    "a\nb", "[a]*", "~root", "-a, b", "<VRTDataset>", os.fsdecode(b"caf\xe9"),
]  # fmt: skip


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    write(folder / "a.tif", SLC, **UTM)
    write(folder / "a.img", SLC, driver="ENVI", **UTM)
    write_hdf5(folder / "a.h5", {"bands": {"VV": SLC, "angle": AMPLITUDE}})
    np.save(folder / "a.npy", SLC)
    scipy.io.savemat(folder / "a.mat", {"a": SLC})
    write_netcdf(folder, cube())
    write_zarr(folder, cube())
    layout = Layout(bursts=1, lines=40, samples=80)
    zip_product(write_product(folder / "a.SAFE", layout), folder / "a.zip")
    return folder


@pytest.mark.skipif(os.name == "nt", reason="most of these names are not legal there")
@pytest.mark.parametrize("name", NAMES)
def test_a_name_is_only_a_name(originals, tmp_path, monkeypatch, name):
    (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / name)
    for path in originals.iterdir():
        (shutil.copytree if path.is_dir() else shutil.copy)(path, name + path.name[1:])
    for suffix in (".tif", ".img", ".h5", ".npy", ".mat", ".nc", ".zarr", ".SAFE", ".zip"):
        path = name + suffix
        np.testing.assert_array_equal(read(path)[0], read(originals / f"a{suffix}")[0])
        assert scene_stem(path) == name and find_scenes(path).scenes == [path]
        with open_scene(path) as scene:
            files = scene.files
        assert all(map(os.path.exists, files))
    assert len(find_scenes(os.path.join(os.getcwd(), "*.tif")).scenes) == 1


def test_a_member_of_an_archive_with_such_a_name(originals, tmp_path):
    with zipfile.ZipFile(tmp_path / "a!b#c.zip", "w") as archive:
        archive.write(originals / "a.tif", "d!e;f%20.tif")
    for path in (
        f"zip://{archive.filename}!d!e;f%20.tif",
        f"/vsizip/{archive.filename}/d!e;f%20.tif",
    ):
        assert_amplitude(path)
        assert scene_stem(path) == "d!e;f%20"


def found(folder):
    return [os.path.basename(path) for path in find_scenes(folder).scenes]


def test_a_hyp3_folder_gives_its_polarisations(tmp_path):
    product = "S1A_IW_20150621T120220_DVP_RTC10_G_gpuned_4C44"
    for layer in ("VV", "VH", "dem", "inc_map", "area", "ls_map", "rgb"):
        write(tmp_path / f"{product}_{layer}.tif", AMPLITUDE)
    write(tmp_path / "study_area.tif", AMPLITUDE)
    assert found(tmp_path) == [f"{product}_VH.tif", f"{product}_VV.tif", "study_area.tif"]


def test_an_isce_folder_gives_its_images(tmp_path):
    for name in ("20200101.slc", "20200113.slc.full", "filt_fine.int", "lat.rdr"):
        write(tmp_path / name, SLC.astype("c8"), driver="ISCE")
    for name in ("20200101.slc.vrt", "lat.rdr.vrt"):
        (tmp_path / name).write_text("<VRTDataset/>")
    assert found(tmp_path) == ["20200101.slc", "20200113.slc.full"]
    assert_amplitude(tmp_path / "20200113.slc.full")
