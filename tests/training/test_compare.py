import json
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from sar_edges.evaluation.contrast import ContrastTest
from sar_edges.models.metadata import model_info
from sar_edges.models.model import build_model
from sar_edges.models.weights import with_metadata
from sar_edges.training import comparison, comparison_runs

TINY = [
    "schedule.steps=2", "data.crop=32", "data.batch=2", "data.workers=0", "validation.times=0",
    "run.calibration_pixels=0",
]  # fmt: skip


@pytest.fixture
def compare(cli, tmp_path, monkeypatch):
    """The command on a pack of four small images, with one cell of the contrast table."""
    for split, column in (("train", 20), ("train", 24), ("val", 30), ("test", 28)):
        ramp = np.tile(np.arange(64), (48, 1))
        for kind, pixels in (
            ("images", 30 + 170 * (ramp > column)),
            ("gt", 255 * (ramp == column)),
        ):
            folder = tmp_path / "données" / kind / split
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.uint8(pixels)).save(folder / f"{column}.png")
    cli("pack", tmp_path / "données", "-o", tmp_path / "pack é.h5")
    monkeypatch.setattr("sar_edges.evaluation.measures.CONTRASTS_DB", (6,))
    monkeypatch.setattr("sar_edges.evaluation.measures.PRODUCTS", ("IW SLC",))
    monkeypatch.setattr(comparison.Comparison, "_contrast_test", ContrastTest.make(each=1))
    common = [tmp_path / "pack é.h5", "-o", tmp_path / "out", "--width", 1 / 32]
    return lambda *more: cli("compare", *common, *(f"--set={each}" for each in TINY), *more)


def test_one_recipe_suits_every_network(tmp_path):
    recipes = comparison_runs.make_recipes(
        comparison_runs.NETWORKS, tmp_path, ["model.width=0.05", *TINY]
    )
    specs = [build_model(recipe.model.spec).spec for recipe in recipes.values()]
    assert [spec.front_end for spec in specs] == ["gr"] * 7 + ["optical"] * 2
    assert len({each.model_dump_json(exclude={"model"}) for each in recipes.values()}) == 1


def test_training_here_and_scoring_elsewhere(compare, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "rasterio", None)
    out, networks = tmp_path / "out", ("--networks", "GR-HED,ban")
    assert compare(*networks, "--train-only").code == 0
    assert model_info(out / "gr-hed").spec.width == 1 / 32 and not list(out.glob("comparison*"))
    for path in out.glob("*/*"):
        if path.name not in (comparison_runs.WEIGHTS, comparison_runs.CONDITIONS):
            path.unlink()
    for date in (1, 2):
        np.save(tmp_path / f"town_{date}", np.random.default_rng(date).rayleigh(size=(40, 56)))
    scene = "--scene", tmp_path / "town_1.npy", "--scale", "amplitude"

    result = compare("--score-only", "--stacks", tmp_path, *scene)
    assert result.code == 0, result.err
    assert result.out == (out / "comparison.md").read_text(encoding="utf-8")
    assert "0.695 / 0.711 / 0.716" in result.out and "2 steps" in result.out
    methods = json.loads((out / "comparison.json").read_bytes())["methods"]
    scored = [name for name, each in methods.items() if "ods" in each]
    assert scored == ["gr α=4", "gr-hed", "ban", "ban multi-scale"]
    for measure in ("repeatability", "contrast"):
        measured = [name for name, each in methods.items() if measure in each]
        assert measured == ["gr α=2", "gr α=4", "gr α=8", "gr-hed"]
    for picture in ("curves", "curves-optical", "town_1-edges", "town_1-strength"):
        assert np.asarray(Image.open(out / f"comparison-{picture}.png")).std() > 10

    kept = {path: path.stat().st_mtime_ns for path in out.glob("*/*")}
    assert compare(*networks, "--stacks", tmp_path).out == result.out
    assert kept == {path: path.stat().st_mtime_ns for path in out.glob("*/*")}
    compare(*networks, "--split", "val")
    rescored = json.loads((out / "comparison.json").read_bytes())["methods"]
    assert rescored["gr α=4"] != methods["gr α=4"]
    changed = compare(*networks, "--minutes", 3)
    assert changed.code == 1 and "was trained with schedule" in changed.err


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_a_failed_network_does_not_stop_the_others(compare, tmp_path, device):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/gr-hed").write_text("in the way")
    result = compare("--networks", "gr-hed,gr-rcf", "--jobs", 2, "--device", device)
    assert result.code == 1 and "Error: gr-hed:" in result.err
    assert "gr-rcf" in result.out and "gr-hed" not in result.out
    conditions = comparison_runs.read_conditions(tmp_path / "out/gr-rcf")
    assert conditions["jobs"] == 2 and (conditions["device"] == "CPU") == (device == "cpu")


@pytest.mark.parametrize(
    "slip", ["--networks=unet", "--scene=absent.tif", "--model=absent", "--width=0", "--split=x"]
)
def test_slips_show_before_any_training(compare, tmp_path, slip):
    assert compare(slip).code == 2 and not (tmp_path / "out").exists()


def test_a_run_whose_recipe_lacks_newer_keys_counts_as_finished(compare, tmp_path):
    options = "--networks", "gr-hed", "--train-only"
    compare(*options)
    info = model_info(tmp_path / "out/gr-hed")
    recipe = json.loads(json.dumps(info.recipe))
    del recipe["model"]["frozen_statistics"], recipe["augment"]["negatives"]
    info.path.write_bytes(earlier := with_metadata(replace(info, recipe=recipe)))
    assert compare(*options).code == 0
    assert info.path.read_bytes() == earlier


def test_bdcn_gets_as_many_pixels_in_a_crop_that_its_kernels_fit(tmp_path):
    recipes = comparison_runs.make_recipes(["gr-rcf", "gr-bdcn"], tmp_path, ["schedule.steps=1"])
    rcf, bdcn = (recipe.data for recipe in recipes.values())
    assert bdcn.crop > 2 * 12 * 8 and bdcn.batch * bdcn.crop**2 == rcf.batch * rcf.crop**2
