import json

import numpy as np
import pytest
import torch
from label_kit import LAKE, WATER, save_raster, save_scene, save_shapes
from toy_data import toy_recipe

from sar_edges.errors import InputError
from sar_edges.models.metadata import model_info
from sar_edges.training import calibration
from sar_edges.training.folder import RunFolder
from sar_edges.training.run import train
from sar_edges.training.sources import for_validation, open_source

CPU = torch.device("cpu")


@pytest.fixture
def chip(tmp_path, monkeypatch):
    monkeypatch.setattr(RunFolder, "draw_curves", lambda self: None)
    return save_scene(tmp_path / "chip.tif")


def chip_recipe(chip, labels, **changes):
    return toy_recipe(chip, data={"kind": "rasters", "labels": str(labels)}, **changes)


def test_the_held_out_part_of_a_chip_is_never_trained_on(chip, tmp_path):
    recipe = chip_recipe(chip, save_raster(tmp_path / "water.tif", WATER))
    fit, held = (open_source(each, CPU, False) for each in (recipe, for_validation(recipe, None)))
    parts = fit.read(0)[2], held.read(0)[2]
    assert np.hstack(parts).shape == WATER.shape and parts[1].shape[1] < 48
    assert (parts[1] > 0).sum() / (np.hstack(parts) > 0).sum() == pytest.approx(0.25, abs=0.05)
    whole = chip_recipe(chip, tmp_path / "water.tif", validation={"times": 0})
    assert open_source(whole, CPU, False).read(0)[2].shape == WATER.shape


def test_crops_come_from_labelled_ground(chip, tmp_path):
    pond = save_shapes(tmp_path / "pond.gpkg", [LAKE.centroid.buffer(3)])
    source = open_source(chip_recipe(chip, pond, validation={"times": 0}), CPU, False)
    for batch in source.batches(range(5)):
        assert (batch.labels >= 0).flatten(1).any(1).all()


def test_a_chip_too_small_to_divide_is_refused(tmp_path):
    small = save_raster(tmp_path / "a.tif", np.float32(-8 - 9.0 * WATER[:50, :50]))
    with pytest.raises(InputError, match=r"validation\.times = 0"):
        open_source(chip_recipe(small, save_raster(tmp_path / "b.tif", WATER)), CPU, False)


def test_the_command_says_what_it_read_and_scores_before_and_after(
    cli, chip, tmp_path, monkeypatch
):
    fewer = {key: values[:2] for key, values in calibration.SPECKLES.items()}
    monkeypatch.setattr(calibration, "SPECKLES", fewer)
    lake = save_shapes(tmp_path / "lake.gpkg", [LAKE])
    start = train(chip_recipe(chip, lake, schedule={"steps": 1}), tmp_path / "start").weights
    (tmp_path / "tune.toml").write_text(
        f"model.weights = {json.dumps(str(start))}\n"
        f"data = {{ kind = 'rasters', sources = {json.dumps(str(chip))}, crop = 48, batch = 4 }}\n"
        "optimiser.rate = 0.02\nschedule.steps = 40\nvalidation.times = 2\n"
        "run.calibration_pixels = 3e3\n"
    )
    arguments = "train", tmp_path / "tune.toml", "-o", tmp_path / "run", f"--set=data.labels={lake}"
    said = cli(*arguments).err
    assert "as the outlines of polygons" in said and "Holding out columns" in said
    run = RunFolder(tmp_path / "run")
    before = run.scores_at_start()["val_ods"]
    after = max(row.get("val_ods", 0) for row in run.read_metrics())
    assert after > before + 0.1
    summary = f"{before:.3f} before fine-tuning, {after:.3f} after"
    assert summary in said and summary in cli(*arguments).err
    info = model_info(run.model)
    assert info.thresholds.floor == pytest.approx(info.scores["val_threshold"], abs=1e-3)
    assert f"least default threshold is {info.thresholds.floor:.2f}" in said
