"""A training run from start to finish: `train`."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from sar_edges.errors import OutputError, TrainingError
from sar_edges.files import scratch_folder
from sar_edges.models.metadata import model_info
from sar_edges.models.model import EdgeModel
from sar_edges.models.spec import ModelSpec
from sar_edges.models.thresholds import ThresholdTable
from sar_edges.models.weights import save_model
from sar_edges.training.checkpoints import RunState, read_state
from sar_edges.training.folder import RunFolder
from sar_edges.training.loop import Log, Progress, Trainer
from sar_edges.training.processes import Processes, join_processes
from sar_edges.training.recipe import Recipe
from sar_edges.training.start import fresh_model, starting_model

Bar = Callable[[str], AbstractContextManager[Progress]]  # opens a progress bar with a label
Tell = Callable[[str], None]  # takes a message for the user


@dataclass(frozen=True)
class Outcome:
    """A finished run: its weights file, its length and its best checkpoint."""

    weights: Path
    steps: int
    seconds: float
    best_step: int
    scores: dict[str, float]
    scores_before: dict[str, float]  # of the model that was fine-tuned, if one was


def train(
    recipe: Recipe,
    folder: str | Path,
    device: str = "auto",
    overwrite: bool = False,
    bar: Bar = lambda label: nullcontext(lambda done, total: None),
    log: Log = lambda row: None,
    tell: Tell = lambda message: None,
) -> Outcome:
    """Run a recipe in a folder. An unfinished run there resumes, and a finished one returns."""
    run = RunFolder(folder)
    torch.backends.cudnn.benchmark = recipe.run.cudnn_benchmark
    # TF32 keeps three digits, too few for the front end's ratios beside a bright target.
    torch.backends.cudnn.allow_tf32 = False
    with join_processes(device) as processes, run.locked() if processes.is_main else nullcontext():
        record = _record(recipe, processes)
        state = None if overwrite else _earlier_state(run, record)
        finished = run.model.exists()
        processes.wait()
        if not (state and finished):
            trainer = (
                _resume(recipe, state, run, processes) if state else _begin(recipe, run, processes)
            )
            state = trainer.state
            for note in trainer.source.notes:
                tell(note)
            try:
                with bar("Training") as progress:
                    trainer.run(progress, log)
            except torch.OutOfMemoryError as error:
                raise TrainingError(
                    f"{processes.device} ran out of memory; lower data.batch, raise "
                    "optimiser.accumulate to match, and pass --overwrite"
                ) from error
            if processes.is_main:
                _finish(recipe, state, run, processes.device, bar, tell)
    scores = state.best_scores or {}
    before = run.scores_at_start() if processes.is_main else {}
    return Outcome(run.model, state.step, state.seconds, state.best_step, scores, before)


def _record(recipe: Recipe, processes: Processes) -> dict[str, Any]:
    """All that decides a run's result, by dotted key. Where its data lie does not."""
    free = {
        "run": True,
        "data": {"sources", "labels", "workers", "memory"},
        "validation": {"sources"},
    }
    record: dict[str, Any] = {"processes": processes.size}
    for table, values in recipe.model_dump(mode="json", exclude=free).items():  # type: ignore[arg-type]
        entries = values if isinstance(values, dict) else {"": values}
        record |= {f"{table}.{key}".rstrip("."): value for key, value in entries.items()}
    record["scenes"] = sorted(recipe.scenes)
    record["data.sources"] = [Path(source).name for source in recipe.data.sources]
    return record


def _earlier_state(run: RunFolder, record: dict[str, Any]) -> RunState | None:
    way_out = "choose another folder, or pass --overwrite to start afresh"
    state = read_state(run.checkpoint) if run.checkpoint.exists() else None
    if state is None:
        if files := run.files():
            raise OutputError(f"{files[0]} exists, with no checkpoint to resume from; {way_out}")
        return None
    for key, then in state.recipe.items():  # so a release may add keys and still resume
        if then != (now := record.get(key)):
            raise OutputError(f"{run.path} holds a run with {key} = {then}, not {now}; {way_out}")
    return state


def _begin(recipe: Recipe, run: RunFolder, processes: Processes) -> Trainer:
    model = starting_model(recipe)
    trainer = Trainer(
        recipe, model, RunState(_record(recipe, processes), asdict(model.spec)), run, processes
    )
    processes.wait()
    if processes.is_main:  # only now that the recipe and the data have proved sound
        for file in run.files():
            file.unlink()
        trainer.save()
    return trainer


def _resume(recipe: Recipe, state: RunState, run: RunFolder, processes: Processes) -> Trainer:
    trainer = Trainer(recipe, fresh_model(ModelSpec(**state.spec)), state, run, processes)
    trainer.updater.restore(load_file(run.checkpoint))
    if processes.is_main:
        run.rewind_metrics(state.metrics_bytes)
    return trainer


def _finish(
    recipe: Recipe, state: RunState, run: RunFolder, device: torch.device, bar: Bar, tell: Tell
) -> None:
    run.draw_curves()
    model = fresh_model(ModelSpec(**state.spec)).eval()
    model.network.load_state_dict(load_file(run.best))
    if recipe.model.retained:
        start = starting_model(recipe).network.state_dict()
        for name, tensor in model.network.state_dict().items():
            if tensor.is_floating_point():
                tensor.lerp_(start[name], recipe.model.retained)
    calibrates = recipe.run.calibration_pixels != 0 and model.spec.front_end != "optical"
    thresholds = _calibrate(model, recipe, state, run, device, bar, tell) if calibrates else None
    save_model(
        model,
        run.model,
        thresholds=thresholds,
        recipe=recipe.portable(),
        scores=state.best_scores,
        storage="float32" if recipe.data.kind == "classes" else recipe.run.storage,
    )


def _calibrate(
    model: EdgeModel,
    recipe: Recipe,
    state: RunState,
    run: RunFolder,
    device: torch.device,
    bar: Bar,
    tell: Tell,
) -> ThresholdTable:
    from sar_edges.training import calibration  # loads numba

    pixels = recipe.run.calibration_pixels or calibration.DEFAULT_PIXELS
    floor, origin = recipe.run.calibration_floor, ""
    if floor is None and recipe.data.kind == "rasters" and state.best_scores:
        # Labels set the scale of a model's strength, so the user's own know its threshold best.
        floor, origin = state.best_scores.get("val_threshold"), ", which scored best in validation"
    if floor is None:
        floor, origin = calibration.DEFAULT_FLOOR, ""
    tell(f"Calibrating thresholds on {pixels:,.0f} pixels of each kind of flat speckle")
    with scratch_folder(run.path) as scratch, bar("Calibrating thresholds") as progress:
        save_model(model, scratch / run.model.name, storage=recipe.run.storage)
        stored = model_info(scratch / run.model.name)  # rounded weights have their own table
        thresholds = calibration.calibrate(stored, pixels, floor, str(device), progress)
    tell(f"Calibrated. The least default threshold is {floor:.2f}{origin}")
    return thresholds
