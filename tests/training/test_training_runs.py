import json
import math
import os
import shutil
import signal
import subprocess
import sys
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from toy_data import TINY, box, boxes, save, toy_recipe, toy_values

from sar_edges.errors import InputError, ModelError, OutputError, SarEdgesError, TrainingError
from sar_edges.models.metadata import model_info
from sar_edges.models.weights import load_model
from sar_edges.training import loop
from sar_edges.training.checkpoints import read_state
from sar_edges.training.folder import RunFolder
from sar_edges.training.objective import Objective
from sar_edges.training.optimisation import Updater, rate_factor
from sar_edges.training.recipe import Optimiser, Schedule
from sar_edges.training.run import train
from sar_edges.training.sources import open_source
from sar_edges.training.start import starting_model

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
HED = {"architecture": "hed", "front_end": "gr", "width": 0.06, "options": {}}
DRAW_CURVES = RunFolder.draw_curves


@pytest.fixture(autouse=True)
def no_curves(monkeypatch):
    """Plotting takes longer than these runs do."""
    monkeypatch.setattr(RunFolder, "draw_curves", lambda self: None)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return boxes(tmp_path_factory.mktemp("boxes"))


def write_recipe(path, values):
    def text(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key} = {text(each)}" for key, each in value.items()) + "}"
        return json.dumps(value)

    path.write_text("\n".join(f"{name} = {text(table)}" for name, table in values.items()))
    return path


def assert_same_weights(first, second, tolerance=0.0):
    torch.testing.assert_close(load_file(first), load_file(second), rtol=0, atol=tolerance)


def stop_at(step):
    def log(row):
        if row["step"] >= step:
            raise KeyboardInterrupt

    return log


@pytest.mark.parametrize("device", DEVICES)
def test_the_command_learns_and_leaves_its_records(folder, tmp_path, cli, monkeypatch, device):
    monkeypatch.setattr(RunFolder, "draw_curves", DRAW_CURVES)
    values = toy_values(folder, optimiser={"rate": 0.03, "ema": 0.9}, run={"log_steps": 20})
    arguments = "train", write_recipe(tmp_path / "toy.toml", values), "-o", tmp_path / "é run"
    arguments += "--set", "schedule.steps=100", "--set", "speckle.looks=30", "--device", device
    result = cli(*arguments)
    assert result.code == 0 and "Trained for 100 steps" in result.err
    run = RunFolder(tmp_path / "é run")
    assert len(run.files()) == 6
    assert [row["step"] for row in run.read_metrics() if "val_loss" in row] == [50, 100]
    assert model_info(run.path).recipe["data"]["sources"] == [folder.name]
    image, outline = box(99)
    strength = load_model(run.path)(torch.tensor(image[None, None, ..., 0]).float())[0, 0]
    assert strength[outline].mean() > 5 * strength[~outline].mean()

    written = run.model.stat().st_mtime_ns
    assert cli(*arguments).code == 0 and run.model.stat().st_mtime_ns == written
    assert "optimiser.rate = 0.03, not 1.0" in cli(*arguments, "--set", "optimiser.rate=1").err
    assert cli(*arguments, "--set", "data.sources=none", "--overwrite").code == 2
    assert run.model.stat().st_mtime_ns == written


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", ["adamw", "sgd", "muon"])
def test_a_stopped_run_resumes_to_the_same_result(folder, tmp_path, kind, device):
    optimiser = {"kind": kind, "ema": 0.9, "accumulate": 2, "clip": 1}
    model = {"options": TINY | {"dropout": 0.2}}
    recipe = toy_recipe(folder, model=model, optimiser=optimiser, augment={"angles": 16})
    straight = train(recipe, tmp_path / "straight", device)
    for step in (2, 4, 6):
        with pytest.raises(KeyboardInterrupt):
            train(recipe, tmp_path / "stopped", device, log=stop_at(step))
    resumed = train(recipe, tmp_path / "stopped", device)
    assert_same_weights(straight.weights, resumed.weights, 0 if device == "cpu" else 0.01)
    assert [row["step"] for row in RunFolder(tmp_path / "stopped").read_metrics()] == [2, 3, 4, 6]


def test_a_killed_run_resumes_to_the_same_result(folder, tmp_path):
    values = {"schedule": {"steps": 120}, "run": {"checkpoint_minutes": 0}}
    recipe, run = toy_recipe(folder, schedule=values["schedule"]), RunFolder(tmp_path / "killed")
    path = write_recipe(tmp_path / "toy.toml", toy_values(folder, **values))
    threads = {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    command = [sys.executable, "-m", "sar_edges", "train", path, "-o", run.path, "--device", "cpu"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, env=os.environ | threads) as process:
        assert any(line.startswith(b"step 3") for line in process.stderr)
        process.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(OutputError, match="another run"):
                train(recipe, run.path, "cpu")
        finally:
            process.kill()
    assert 0 < read_state(run.checkpoint).step < 120
    straight = train(recipe, tmp_path / "straight", "cpu")
    assert_same_weights(train(recipe, run.path, "cpu").weights, straight.weights)
    assert (np.diff([row["step"] for row in run.read_metrics()]) > 0).all()
    assert not list(run.path.glob(".partial-*"))


def test_two_ranks_match_one_process_that_accumulates(folder, tmp_path):
    optimiser = {"kind": "sgd", "rate": 1e-3}
    values = toy_values(folder, model=HED, optimiser=optimiser)
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    command += ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    command += ["--local-addr", "127.0.0.1", "-m", "sar_edges", "train"]
    command += [write_recipe(tmp_path / "toy.toml", values), "-o", tmp_path / "two"]
    done = subprocess.run(
        [*command, "--device", "cpu"], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0 and done.stderr.count("Trained for 6 steps") == 1, done.stderr
    recipe = toy_recipe(folder, model=HED, optimiser=optimiser | {"accumulate": 2})
    alone = train(recipe, tmp_path / "one", "cpu")
    assert_same_weights(tmp_path / "two/model.safetensors", alone.weights, 1e-5)
    start = starting_model(recipe).network.state_dict()
    assert (
        max((start[name] - end).abs().max() for name, end in load_file(alone.weights).items())
        > 1e-3
    )


def test_a_time_budget_sets_the_schedule_and_survives_resuming(folder, tmp_path, monkeypatch):
    clock = type("Clock", (), {"perf_counter": staticmethod(count().__next__)})
    monkeypatch.setattr(loop, "time", clock)
    recipe = toy_recipe(folder, schedule={"steps": 0, "minutes": 1}, run={"log_steps": 1})
    with pytest.raises(KeyboardInterrupt):
        train(recipe, tmp_path, "cpu", log=stop_at(11))
    spent = read_state(tmp_path / "checkpoint.safetensors").seconds
    outcome = train(recipe, tmp_path, "cpu")
    rates = [row["rate"] for row in RunFolder(tmp_path).read_metrics()]
    assert 30 <= spent < 40 and 60 <= outcome.seconds < 65 and outcome.steps < 20
    assert rates[-1] < 0.03 * max(rates)


def test_epochs_count_samples(folder, tmp_path):
    recipe = toy_recipe(folder, schedule={"steps": 0, "epochs": 4}, validation={"times": 0})
    assert train(recipe, tmp_path).steps == 7  # one of the 8 images is held out


def test_the_best_checkpoint_is_the_one_kept(folder, tmp_path, monkeypatch):
    losses, seen = iter([3.0, 1.0, 2.0]), []

    def score(self, model, *rest):
        seen.append(model.network.head.bias.clone())
        return {"val_loss": next(losses)}

    monkeypatch.setattr(loop.Validator, "score", score)
    outcome = train(toy_recipe(folder, validation={"times": 3}), tmp_path, "cpu")
    assert (outcome.best_step, model_info(tmp_path).scores) == (4, {"val_loss": 1.0})
    assert torch.equal(load_model(tmp_path).network.head.bias, seen[1])


def test_validation_by_ods_and_calibration(folder, tmp_path, monkeypatch):
    from sar_edges.training import calibration

    monkeypatch.setattr(
        calibration, "SPECKLES", {key: values[:2] for key, values in calibration.SPECKLES.items()}
    )
    recipe = toy_recipe(
        folder,
        optimiser={"rate": 0.03},
        speckle={"looks": 30},
        schedule={"steps": 60},
        validation={"measure": "ods", "tolerance": 0.03},
        run={"calibration_pixels": 10_000, "calibration_floor": 0.2, "storage": "float16"},
    )
    assert train(recipe, tmp_path).scores["val_ods"] > 0.7
    assert model_info(tmp_path).thresholds.floor == 0.2


def test_divergence_stops_the_run_and_keeps_a_checkpoint_to_start_from(folder, tmp_path):
    recipe = toy_recipe(
        folder,
        model=HED,
        optimiser={"kind": "sgd", "rate": 1e6},
        schedule={"warmup": 0},
        run={"checkpoint_minutes": 0},
    )
    with pytest.raises(TrainingError, match="diverged"):
        train(recipe, tmp_path)
    checkpoint = tmp_path / "checkpoint.safetensors"
    assert not (tmp_path / "model.safetensors").exists()
    again = toy_recipe(folder, model={"architecture": "", "weights": str(checkpoint)})
    assert math.isfinite(train(again, tmp_path / "again").scores["val_loss"])


@pytest.mark.parametrize("kind", ["network", "bce"])
@pytest.mark.parametrize("label", [0, 1, -1])
def test_losses_are_finite_on_uniform_crops(folder, kind, label):
    model = {"options": TINY | {"auxiliary": True}}
    recipe = toy_recipe(folder, model=model, loss={"kind": kind, "auxiliary": 1}, data={"crop": 35})
    batch = next(open_source(recipe, torch.device("cpu"), False).batches([0]))
    batch.labels.fill_(label)
    batch.image[0], batch.clean[0], batch.valid[1] = 0, 0, False
    objective = Objective(starting_model(recipe), recipe, torch.device("cpu"))
    objective(batch).backward()
    assert all(each.grad.isfinite().all() for each in objective.parameters())
    assert objective.model.network.despeckler.weight.grad.any()


@pytest.mark.parametrize("front_end", ["optical", "ratio"])
def test_a_teacher_sees_what_it_was_trained_on(folder, tmp_path, front_end):
    teacher = train(toy_recipe(folder, model={"front_end": front_end}), tmp_path, "cpu").weights
    recipe = toy_recipe(folder, loss={"teacher": str(teacher), "teacher_share": 0.25})
    batch = next(open_source(recipe, torch.device("cpu"), False).batches([0]))
    student = starting_model(recipe)
    taught = load_model(teacher)(batch.photograph if front_end == "optical" else batch.image)
    expected = student.network.loss(
        student.logits(batch.image), 0.75 * batch.labels + 0.25 * taught
    )
    assert Objective(student, recipe, torch.device("cpu"))(batch).item() == pytest.approx(
        expected.item(), rel=1e-4
    )


def test_a_run_that_0_3_0_left_half_done_resumes(tmp_path):
    shutil.copy(Path(__file__).with_name("release-0.3.0") / "checkpoint.safetensors", tmp_path)
    rows = []
    recipe = toy_recipe(boxes(tmp_path / "boxes"), optimiser={"kind": "muon", "ema": 0.9})
    outcome = train(recipe, tmp_path, "cpu", log=rows.append)
    assert [row["step"] for row in rows] == [4, 6]
    # That release went on from this checkpoint to these losses.
    assert [row["loss"] for row in rows] == pytest.approx([0.21626, 0.20649], abs=1e-4)
    assert outcome.scores["val_loss"] == pytest.approx(0.20576, abs=1e-4)


@pytest.mark.parametrize("device", DEVICES)
def test_procedural_scenes_in_mixed_precision(tmp_path, device):
    recipe = toy_recipe("", data={"kind": "scenes", "batch": 2}, run={"precision": "bfloat16"})
    assert 0 < train(recipe, tmp_path, device).scores["val_loss"] < 1


def test_fine_tuning_on_labelled_sar_rasters(folder, tmp_path):
    pytest.importorskip("rasterio")
    for number in range(3):
        image, outline = box(number, (70, 70))
        intensity = np.random.default_rng(number).exponential(size=(70, 70)) * image[..., 0] / 1e3
        decibels = np.float32(10 * np.log10(intensity))
        decibels[:, :3] = np.nan
        save(tmp_path / f"sar/images/{number}.tif", decibels)
        save(tmp_path / f"sar/labels/{number}.tif", np.uint8(outline))
    first = train(toy_recipe(folder), tmp_path / "first").weights
    model = {"architecture": "", "weights": str(first)}
    data = {"kind": "rasters", "scale": "db"}
    recipe = toy_recipe(tmp_path / "sar", model=model, data=data, optimiser={"rate": 1e-4})
    source = open_source(
        recipe.model_copy(update={"data": recipe.data.model_copy(update={"crop": 0})}),
        torch.device("cpu"),
        False,
    )
    batch = next(source.batches([0]))
    assert batch.valid.sum() == 4 * 70 * 67 and 0.1 < batch.image.median() < 0.3
    tuned = train(recipe, tmp_path / "tuned").weights
    change = (load_file(tuned)["head.weight"] - load_file(first)["head.weight"]).abs().max()
    assert 0 < change < 1e-3
    with pytest.raises(ModelError, match="does not fit this hed"):
        starting_model(toy_recipe(folder, model=HED | {"weights": str(first)}))


def test_a_classifier_learns_and_lends_its_trunk(folder, tmp_path):
    random = np.random.default_rng(0)
    for split, number, colour in np.ndindex(2, 3, 3):
        pixels = random.integers(80, size=(20, 26, 3), dtype=np.uint8)
        pixels[..., colour] += 170
        save(tmp_path / ["train", "val"][split] / f"n{colour}/{number}.JPEG", pixels)
    model = {"front_end": "optical", "width": 0.03, "options": {"batch_norm": True}}
    recipe = toy_recipe(
        tmp_path,
        model=model | {"architecture": "msmsfnet-classifier"},
        data={"kind": "classes", "crop": 16, "batch": 6},
        optimiser={"rate": 0.01},
        schedule={"steps": 30},
        validation={"crops": 100, "times": 1},
    )
    outcome = train(recipe, tmp_path / "run")
    assert outcome.scores["val_top1"] == 1
    trunk = {name: each for name, each in load_file(outcome.weights).items() if "trunk" in name}
    for key in ("pretrained", "weights"):
        edges = model | {"architecture": "msmsfnet-bdcn", key: str(tmp_path / "run")}
        started = starting_model(toy_recipe(folder, model=edges)).network.state_dict()
        assert all(torch.equal(started[name], each) for name, each in trunk.items())


def test_edters_second_stage_leaves_the_first_as_it_was(folder, tmp_path):
    def stage(number, **start):
        model = {"architecture": "edter", "width": 0.02, "options": {"stage": number, "crop": 96}}
        recipe = toy_recipe(
            folder,
            model=model | start,
            data={"crop": 96, "batch": 1},
            optimiser={"multipliers": True},
            schedule={"steps": 1},
            validation={"times": 0},
        )
        return load_file(train(recipe, tmp_path / str(number)).weights)

    first, second = stage(1), stage(2, pretrained=str(tmp_path / "1"))
    assert len(second) > len(first)
    assert all(torch.equal(second[name], each) for name, each in first.items())


def test_a_workers_error_arrives_as_one_message(tmp_path):
    boxes(tmp_path / "set", 12)
    (tmp_path / "set/images/11.png").write_bytes(b"cut")
    recipe = toy_recipe(tmp_path / "set", data={"memory": 0, "workers": 1, "split": "all"})
    with pytest.raises(InputError, match=r"^\S+11\.png cannot be read[^\n]*$"):
        train(recipe, tmp_path / "run")


def test_files_that_cannot_be_resumed_are_never_replaced_unasked(folder, tmp_path):
    (tmp_path / "model.safetensors").write_bytes(b"precious")
    with pytest.raises(OutputError, match="--overwrite"):
        train(toy_recipe(folder), tmp_path)
    (tmp_path / "checkpoint.safetensors").write_bytes(b"cut")
    with pytest.raises(TrainingError, match="damaged"):
        train(toy_recipe(folder), tmp_path)
    assert (tmp_path / "model.safetensors").read_bytes() == b"precious"
    assert train(toy_recipe(folder), tmp_path, overwrite=True).steps == 6


def test_schedules():
    def factors(**settings):
        schedule = Schedule(**{"steps": 1, "warmup": 0, **settings})
        return pytest.approx([rate_factor(schedule, progress) for progress in (0, 0.5, 0.8, 1)])

    assert factors() == [1, 0.5, 0.0954915, 0]
    assert factors(kind="step", drops=[0.5, 0.9]) == [1, 0.1, 0.1, 0.01]
    assert factors(kind="polynomial", power=1, floor=0.5) == [1, 0.75, 0.6, 0.5]
    assert factors(kind="step", warmup=0.8) == [0.01, 0.625, 1, 1]


def test_the_average_takes_in_batch_statistics(folder):
    updater = Updater(starting_model(toy_recipe(folder)), Optimiser(ema=0.75))
    name = "network.down.0.0.1.running_mean"
    updater.model.get_buffer(name).fill_(4)
    updater.update(1000, 1.0)
    assert (updater.result.get_buffer(name) == 1).all()


@pytest.mark.parametrize("frozen", [True, False])
def test_frozen_statistics_stay_through_training_and_validation(folder, tmp_path, frozen):
    train(toy_recipe(folder, model={"frozen_statistics": frozen}), tmp_path)
    tensors = load_file(RunFolder(tmp_path).checkpoint)
    assert any(each.any() for name, each in tensors.items() if "running_mean" in name) != frozen


def test_a_share_of_the_starting_weights_is_retained(folder, tmp_path):
    start = train(toy_recipe(folder), tmp_path / "start").weights
    model = {"weights": str(start), "retained": 0.25}
    blended = train(toy_recipe(folder, model=model), tmp_path / "tuned").weights
    before, tuned, after = (
        load_file(path)["head.weight"]
        for path in (start, RunFolder(tmp_path / "tuned").best, blended)
    )
    assert not torch.equal(before, tuned)
    torch.testing.assert_close(after, 0.25 * before + 0.75 * tuned)


def test_weights_of_the_ratio_start_the_same_under_the_wide_ratio(folder, tmp_path):
    start = str(train(toy_recipe(folder), tmp_path).weights)
    wide = starting_model(toy_recipe(folder, model={"weights": start, "front_end": "wide-ratio"}))
    image = torch.rand(1, 1, 48, 48)
    assert wide.front_end.channels == 3
    torch.testing.assert_close(wide.eval()(image), load_model(start)(image))


@pytest.mark.cuda
def test_a_recorded_pass_trains_as_the_plain_one(folder, tmp_path):
    losses = []
    for graph in (False, True):
        settings = {"cuda_graph": graph, "precision": "float32", "log_steps": 1}
        recipe = toy_recipe(folder, schedule={"steps": 5}, run=settings)
        train(recipe, tmp_path / str(graph), "cuda")
        losses.append([row["loss"] for row in RunFolder(tmp_path / str(graph)).read_metrics()])
    assert losses[1] == pytest.approx(losses[0], rel=0.01)


def test_training_says_why_it_leaves_a_gpu_idle(folder, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sar_edges.training.processes.has_driver", lambda: True)
    monkeypatch.setattr("sar_edges.training.processes.gpu_problem", lambda index: "it is too old")
    assert train(toy_recipe(folder), tmp_path / "auto").steps == 6
    assert "Using the CPU: it is too old" in capsys.readouterr().err
    with pytest.raises(SarEdgesError, match="it is too old; use --device cpu"):
        train(toy_recipe(folder), tmp_path / "cuda", "cuda")
