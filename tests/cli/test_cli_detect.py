import json
import os
import subprocess
import sys

import numpy as np
import pytest
import rasterio
from batch_kit import contents, write_scene
from safe_products import write_product

import sar_edges


@pytest.fixture
def scene(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_scene(tmp_path / "scène [1].tif").name


@pytest.fixture
def detect(cli):
    return lambda *arguments: cli("detect", *arguments, "--model", "gr")


def test_a_scene_gives_tagged_files_and_a_closing_line(detect, scene):
    run = detect(scene, "-o", "new/côtes.tif", "--strength", "s.tif", "--window", 8, 4, 60, 50)
    expected = sar_edges.detect(scene, "gr", window=(8, 4, 60, 50))
    with rasterio.open("new/côtes.tif") as edges, rasterio.open("s.tif") as strength:
        assert expected.edges.any()
        np.testing.assert_array_equal(edges.read(1) > 0, expected.edges)
        np.testing.assert_array_equal(strength.read(1), expected.strength)
        assert (edges.bounds.left, edges.bounds.top) == (500_080, 4_999_960)
        tags = edges.tags()
    assert (tags["model"], tags["source"], tags["window"]) == ("gr", scene, "8 4 60 50")
    assert float(tags["threshold"]) == pytest.approx(expected.zones[0].threshold, 1e-3)
    assert (run.code, run.out) == (0, "")
    for part in ("complex", f"{expected.edges.sum()} edge pixels", "new/côtes.tif and s.tif"):
        assert part in run.err
    assert os.listdir("new") == ["côtes.tif"]


def test_a_repeated_output_writes_each_with_the_options_that_suit_it(detect, scene, tmp_path):
    lines = ("--crs", "EPSG:4326")
    run = detect(scene, "-o", "a/e.png", "-o", "a/e.gpkg", *lines, "--strength", "a/s.tif")
    assert "wrote a/e.png, a/e.gpkg and a/s.tif" in run.err
    detect(scene, "-o", "b/e.png")
    detect(scene, "-o", "b/e.gpkg", *lines, "--strength", "b/s.tif")
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    assert detect(scene, "-o", "a/new.tif", "-o", "a/e.png").code == 1
    assert not os.path.exists("a/new.tif")


def test_quiet_json_and_a_glob_of_one_scene(detect, scene):
    run = detect("sc*.tif", "-o", "e.png", "-q", "--json")
    assert (run.code, run.err) == (0, "")
    assert json.loads(run.out)["valid_pixels"] == 64 * 80


def test_overwrite_is_needed_and_drops_stale_sidecars(detect, scene, tmp_path):
    for name in ("e.tif", "e.tif.aux.xml"):
        (tmp_path / name).write_text("old")
    run = detect(scene, "-o", "fresh.tif", "--strength", "e.tif")
    assert run.code == 1 and "--overwrite" in run.err
    assert sorted(os.listdir()) == ["e.tif", "e.tif.aux.xml", scene]
    assert detect(scene, "-o", "e.tif", "--overwrite").code == 0
    assert sorted(os.listdir()) == ["e.tif", scene]
    assert (tmp_path / "e.tif").read_bytes().startswith(b"II")


def test_an_input_is_never_replaced(detect, scene, tmp_path):
    os.symlink(scene, "soft.tif")
    os.link(scene, "hard.tif")
    for name, source in (("inner.vrt", scene), ("outer.vrt", "inner.vrt")):
        (tmp_path / name).write_text(
            '<VRTDataset rasterXSize="80" rasterYSize="64"><VRTRasterBand dataType="CFloat32" '
            f'band="1"><SimpleSource><SourceFilename relativeToVRT="1">{source}</SourceFilename>'
            "</SimpleSource></VRTRasterBand></VRTDataset>"
        )
    before = contents(tmp_path)
    for arguments in [
        (scene, "-o", f"../{tmp_path.name}/{scene}"),
        (scene, "-o", "soft.tif"),
        ("soft.tif", "-o", scene),
        (scene, "-o", "hard.tif"),
        (scene, "-o", "e.tif", "--strength", scene),
        ("outer.vrt", "-o", scene),
        (f"file://{tmp_path}/hard.tif", "-o", "hard.tif"),
        ("vrt://hard.tif", "-o", "hard.tif"),
        ("GTIFF_DIR:1:hard.tif", "-o", "hard.tif"),
        ("/vsisubfile/0,hard.tif", "-o", "hard.tif"),
        ("soft.tif", "hard.tif", "--stack", "-o", "hard.tif"),
    ]:
        run = detect(*arguments, "--overwrite")
        assert run.code == 1 and "is an input" in run.err, arguments
        assert contents(tmp_path) == before


def test_no_image_of_a_product_is_replaced(detect, tmp_path):
    product = tmp_path / "S1A_TEST.SAFE"
    write_product(product)
    images = sorted(product.glob("measurement/*"))
    before = contents(product)
    for image in images:
        run = detect(images[0], "-o", image, "--overwrite")
        assert run.code == 1 and "write elsewhere" in run.err
    assert contents(product) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("-o", "e.xyz"), ".gpkg"),
        (("-o", "e"), "end it in"),
        (("-o", ""), "empty"),
        (("-o", "s3://bucket/e.tif"), "local"),
        (("-o", "e.tif", "--strength", "./e.tif"), "own name"),
        (("-o", "e.tif", "--strength", "s.png"), "GeoTIFF"),
        (("-o", "e.tif", "--format", "gpkg"), "end e.tif in .gpkg"),
        (("-o", "out/", "--format", "shp"), "geojson"),
        (("-o", "out/", "-f", "png", "--crs", "utm"), "does not apply"),
        (("-o", "e.png", "-o", "e.gpkg", "--co", "COMPRESS=LZW"), "does not apply"),
        (("-o", "e.tif", "-o", "./e.tif"), "own name"),
        (("-o", "e.tif", "-o", "out/"), "names a file"),
        (("-o", "out/", "--false-alarms", 0.9), "between"),
        (("-o", "out/", "--workers", -1), "--workers"),
        (("-o", "out/", "--strength", "out"), "other than"),
        (("-o", "out/", "--strength", "s.tif"), "folder"),
        (("other.tif", "-o", "e.tif"), "--stack"),
        (("other.tif", "--stack", "-o", "out/"), "name a file"),
    ],
)
def test_wrong_usage_gets_one_line_and_writes_nothing(detect, scene, arguments, message):
    run = detect(scene, *arguments)
    assert run.code == 2 and message in run.err and run.err.count("\n") == 1
    assert os.listdir() == [scene]


def test_missing_and_truncated_inputs_leave_nothing(detect, scene):
    for output in ("e.tif", "out/"):
        run = detect("absent.tif", "-o", output)
        assert run.code == 2 and "absent.tif does not exist" in run.err
    os.truncate(scene, 20_000)
    run = detect(scene, "-o", "e.tif", "--threshold", 0.5)
    assert run.code == 1 and scene in run.err
    assert os.listdir() == [scene]


def test_an_output_folder_that_cannot_be_made_gets_one_line(detect, scene):
    os.symlink("loop", "loop")
    for output in ("loop/", "loop/e.tif", f"{scene}/e.tif"):
        run = detect(scene, "-o", output)
        assert run.code == 1 and run.err.startswith("Error: cannot write in the folder")


def test_a_chip_imports_nothing_heavy(scene):
    script = (
        "import sys; from sar_edges.cli import app\n"
        "app(['detect', sys.argv[1], '-o', 'e.tif', '--model', 'gr'], standalone_mode=False)\n"
        "print(*sys.modules)"
    )
    run = subprocess.run([sys.executable, "-c", script, scene], capture_output=True, text=True)
    assert os.path.exists("e.tif")
    assert not {"torch", "pystac", "rich", "distributed", "shapely", "h5py"} & set(
        run.stdout.split()
    )
