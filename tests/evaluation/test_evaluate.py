import json
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
import rasterio
import torch
from PIL import Image
from scipy.io import savemat
from scipy.ndimage import gaussian_filter, maximum_filter

from sar_edges.evaluation.benchmark import Case, Protocol
from sar_edges.evaluation.detectors import Detector
from sar_edges.evaluation.images import ImageSet
from sar_edges.evaluation.tables import table
from sar_edges.models.model import build_model
from sar_edges.models.spec import ModelSpec
from sar_edges.models.weights import save_model

SHAPE = (48, 64)
NAMES = {"a": 20, "marée b": 40}  # the column of each image's edge


def line(column):
    edge = np.zeros(SHAPE)
    edge[:, column] = 1
    return edge


def save_png(path, values):
    Image.fromarray(np.uint8(np.rint(values * 255))).save(path)


def save_tiff(path, values, **profile):
    with rasterio.open(path, "w", "GTiff", *SHAPE[::-1], 1, dtype=values.dtype, **profile) as file:
        file.write(values, 1)


def fill(folder, make, save=save_png, suffix=".png"):
    folder.mkdir(parents=True, exist_ok=True)
    for name, column in NAMES.items():
        save(folder / f"{name}{suffix}", make(column))
    return folder


def with_false_line(column):
    return 0.8 * line(column) + 0.4 * line(55)


def step(column):
    return np.broadcast_to(np.where(np.arange(SHAPE[1]) > column, 0.8, 0.1), SHAPE)


@pytest.fixture
def truth(tmp_path):
    return fill(tmp_path / "set/labels", line)


@pytest.fixture
def photos(truth):
    return fill(truth.parent / "images", step).parent


@pytest.fixture
def report(cli):
    def run(*arguments):
        result = cli("evaluate", *arguments, "--json")
        assert result.code == 0, result.err
        return json.loads(result.out)

    return run


def first(result):
    return next(iter(result["methods"].values()))


def optical_model(path, seed):
    torch.manual_seed(seed)
    save_model(build_model(ModelSpec("msmsfnet", "optical", 1 / 32)), path)
    return path


@pytest.mark.parametrize(
    ("suffix", "save"),
    [
        (".PNG", save_png),
        (".png", lambda path, values: Image.fromarray(np.uint16(values * 65535)).save(path)),
        (".png", lambda path, values: save_png(path, np.dstack([values] * 3))),
        (".tif", save_tiff),
        (".tif", lambda path, v: save_tiff(path, np.uint8(np.where(v, v * 255, 255)), nodata=255)),
        (".npy", lambda path, values: np.save(path, np.where(values, values, np.nan)[None])),
        (".npy", lambda path, values: np.save(path, np.int64(values * 255))),
        (".mat", lambda path, values: savemat(path, {"result": np.float32(values)})),
        (".mat", lambda p, v: savemat(p, {"ucm2": np.pad(np.kron(v, np.ones((2, 2))), (1, 0))})),
    ],
)
def test_every_kind_of_map_scores_alike(report, tmp_path, truth, suffix, save):
    maps = fill(tmp_path / "maps", lambda column: with_false_line(column) * 1.01, save, suffix)
    (maps / "Thumbs.db").write_text("stray")
    result = report(maps, "--truth", truth, "--no-nms")
    assert (result["ods"], result["ois"]) == (1, 1)
    assert first(result)["precision"] == [0.5] * 40 + [1] * 40 + [0] * 19


@pytest.mark.parametrize(
    ("suffix", "save"),
    [
        (".png", lambda path, edge: save_png(path, edge / 255)),
        (".png", lambda path, edge: save_png(path, edge * 0.3)),
        (".png", lambda path, edge: save_png(path, 1 - edge)),
        (".png", lambda path, edge: save_png(path, maximum_filter(edge, 3))),
        (".png", lambda path, edge: save_png(path, gaussian_filter(edge, 0.6))),
        (".mat", lambda p, e: savemat(p, {"groundTruth": np.array([{"Boundaries": e}] * 3)})),
    ],
)
def test_every_kind_of_truth(report, tmp_path, suffix, save):
    labels = fill(tmp_path / "truth", line, save, suffix)
    binary = fill(tmp_path / "maps", lambda column: line(column) / 255)
    assert report(binary, "--truth", labels, "--no-nms")["ods"] > 0.97


def test_tolerance(report, tmp_path, truth):
    arguments = fill(tmp_path / "maps", lambda c: line(c + 2)), "--truth", truth, "--no-nms"
    assert report(*arguments)["ods"] == 0
    assert report(*arguments, "--tolerance", 0.03)["ods"] == 1
    by_pixels = report(*arguments, "--tolerance-pixels", 2, "--thresholds", 9)
    assert by_pixels["ods"] == 1 and len(first(by_pixels)["recall"]) == 9
    assert by_pixels["settings"]["tolerance_pixels"] == 2


def test_suppression_keeps_the_ridge_and_fades_the_rim():
    lopsided = line(20) + 0.6 * sum(line(column) for column in range(21, 30))
    case = Case("a", {"m": np.float32(lopsided * np.linspace(1, 0.2, 64))}, line(21)[None])
    suppressed = Protocol(tolerance_pixels=1, nms_radius=8).count(case)["m"]
    assert suppressed[0, 0] == SHAPE[0] - 2 and suppressed[20, 0] < SHAPE[0] - 2
    assert Protocol(tolerance_pixels=1, nms_radius=0).count(case)["m"][0, 0] < 10


def test_pixels_without_truth_cost_nothing():
    case = Case("a", {"m": with_false_line(20)}, (line(20) - line(55))[None])
    assert Protocol(nms_radius=0).count(case)["m"][0].tolist() == [48] * 4


def test_several_methods_their_mean_and_the_plot(cli, report, tmp_path, truth):
    one = fill(tmp_path / "a|$x$", lambda column: line(column) + line(5))
    other = fill(tmp_path / "b", lambda column: line(column) + line(55))
    arguments = one, other, "--truth", truth, "--no-nms", "--average"
    scores = [each["ods"] for each in report(*arguments)["methods"].values()]
    assert scores == pytest.approx([1, 2 / 3, 2 / 3])
    plot = tmp_path / "curves.svg"
    printed = cli("evaluate", *arguments, "--plot", plot).out
    assert "tolerance 0.0075" in printed and r"a\|$x$" in printed and "0.667" in printed
    assert ElementTree.parse(plot) and "a|$x$" in plot.read_text(encoding="utf-8")
    assert "--overwrite" in cli("evaluate", *arguments, "--plot", plot).err


def test_dark_edges_need_invert(cli, report, tmp_path, truth):
    arguments = fill(tmp_path / "maps", lambda c: 1 - line(c)), "--truth", truth, "--no-nms"
    assert "--invert" in cli("evaluate", *arguments).err
    assert report(*arguments, "--invert")["ods"] == 1


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.unlink(), "no map for marée b"),
        (lambda path: np.save(path, np.zeros(SHAPE[::-1])), "marée b.npy has 64 rows"),
        (lambda path: np.save(path, line(3) * 255), "marée b.npy holds values from 0 to 255"),
        (lambda path: np.save(path, np.array([{}])), "marée b.npy cannot be read"),
        (lambda path: path.write_bytes(b""), "marée b.npy cannot be read"),
        (lambda path: save_png(path.with_suffix(".png"), line(3)), "maps of the same image"),
    ],
)
def test_a_bad_map_is_named(cli, tmp_path, truth, spoil, message):
    maps = fill(tmp_path / "maps", line, np.save, ".npy")
    spoil(maps / "marée b.npy")
    result = cli("evaluate", maps, "--truth", truth)
    assert (result.code, result.out) == (1, "") and message in result.err


def test_photographs_are_no_truth(cli, photos):
    noise = fill(photos / "x", lambda column: np.random.default_rng(column).random(SHAPE))
    result = cli("evaluate", photos / "labels", "--truth", noise)
    assert result.code == 1 and "neither like thin edges nor like wide classes" in result.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "--model"),
        ("maps", "--truth"),
        ("maps --truth . --sides", "--sides needs a --model"),
        ("maps --truth . --tolerance 3", "--tolerance-pixels"),
        ("maps --truth . --thresholds 0", "--thresholds"),
        ("maps --truth . --plot curves.doc", ".png"),
        ("--model gr --data . --sensor ers", "iw1"),
        ("--model gr --data . --device tpu", "--device"),
    ],
)
def test_wrong_options(cli, arguments, message):
    result = cli("evaluate", *arguments.split())
    assert result.code == 2 and message in result.err


def test_maps_need_neither_torch_nor_gdal(truth):
    code = "import sys; sys.modules.update(torch=None, rasterio=None); import sar_edges.cli as c"
    command = [sys.executable, "-c", f"{code}; c.main()", "evaluate", truth, "--truth", truth]
    assert json.loads(subprocess.check_output([*command, "--no-nms", "--json"]))["ods"] == 1


def test_a_model_on_a_folder_a_pack_and_a_stored_set(cli, report, photos, tmp_path):
    options = "--model", "gr", "--tolerance-pixels", 2
    result = report(*options, "--data", photos, "--seeds", 3)
    draws = first(result)["ods_by_seed"]
    assert len(set(draws)) > 1 and result["ods"] == pytest.approx(np.mean(draws))
    assert result["ods"] > 0.85
    cli("pack", photos, "-o", tmp_path / "pack.h5")
    assert report(*options, "--data", tmp_path / "pack.h5", "--seed", 2)["ods"] == draws[2]
    cli("simulate", photos, "-o", tmp_path / "set.h5")
    assert report(*options, "--data", tmp_path / "set.h5")["ods"] > 0.85
    assert cli("evaluate", *options, "--data", tmp_path / "set.h5", "--looks", 4).code == 2


def test_photographs_get_the_speckle_asked_for(photos):
    for looks in (1, 4):
        bright = [each.image[0, :, 41:] ** 2 for each in ImageSet(photos, looks=looks).read(0)]
        assert np.mean(bright) ** 2 / np.var(bright) == pytest.approx(looks, rel=0.15)
        assert not np.array_equal(*bright)


def test_sar_rasters_get_no_more_speckle(report, truth):
    holed = lambda column: np.where(line(58), np.nan, step(column) ** 2)  # noqa: E731
    data = fill(truth.parent / "images", holed, np.save, ".npy").parent
    each = next(ImageSet(data, scale="intensity").read(0))
    assert np.allclose(each.image[0, :, :58], step(20)[:, :58])
    assert (each.annotations[0, :, 58] == -1).all()
    result = report("--model", "gr", "--data", data, "--scale", "intensity", "--tolerance", 0.03)
    assert result["ods"] > 0.9 and first(result)["settings"]["input"] == "SAR rasters"


def test_sides_scales_and_depth(cli, report, photos, tmp_path):
    rgb, hha = (optical_model(tmp_path / f"{seed}.safetensors", seed) for seed in (0, 1))
    arguments = "--model", rgb, "--data", photos, "--tolerance-pixels", 2
    single = report(*arguments, "--sides")["methods"]
    assert list(single) == [str(rgb), *(f"{rgb} side {number}" for number in (1, 2, 3))]
    assert first(report(*arguments, "--multi-scale"))["recall"] != single[str(rgb)]["recall"]
    assert "no hha images" in cli("evaluate", *arguments, "--hha-model", hha).err
    fill(photos / "HHA", lambda column: 1 - step(column))
    both = report(*arguments, "--hha-model", hha)["methods"]
    assert list(both) == ["RGB+HHA", "RGB", "HHA"]
    assert both["RGB"]["precision"] == single[str(rgb)]["precision"]
    assert len({tuple(each["precision"]) for each in both.values()}) == 3
    assert "optical" in cli("evaluate", "--model", rgb, "--contrast").err


@pytest.mark.cuda
def test_the_gpu_gives_the_cpus_maps():
    image = np.random.default_rng(0).rayleigh(step(20))[None]
    for name in ("gr", "compact"):
        cpu, gpu = (Detector.load(name, device=each).maps(image) for each in ("cpu", "cuda"))
        assert np.abs(cpu - gpu).max() < 0.02


def test_text_in_a_table_stays_in_its_cell():
    assert table(["x"], [["a|b\n<i>"], [0.5]]).splitlines()[2:] == [
        r"| a\|b \<i> |",
        "| 0.500     |",
    ]


def test_gpb_scores_as_in_the_official_results(report, data_dir):
    maps, labels = data_dir / "scoring/gpb-ucm", data_dir / "bsds500/groundTruth/test"
    result = report(maps, "--truth", labels, "--no-nms")
    official = np.loadtxt(data_dir / "scoring/eval_bdry.txt")[[3, 6, 7]]
    assert [result["ods"], result["ois"], result["ap"]] == pytest.approx(official, abs=0.002)
