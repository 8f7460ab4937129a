"""The training loop. Between two log lines it never waits for the device."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from itertools import count
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from sar_edges.errors import TrainingError
from sar_edges.models.model import EdgeModel
from sar_edges.models.weights import save_model
from sar_edges.training.batches import Batch, prefetched
from sar_edges.training.checkpoints import RunState, write_checkpoint
from sar_edges.training.folder import RunFolder
from sar_edges.training.objective import Objective
from sar_edges.training.optimisation import Updater, rate_factor
from sar_edges.training.processes import Processes
from sar_edges.training.recipe import Recipe
from sar_edges.training.replay import RecordedPass
from sar_edges.training.sources import open_source
from sar_edges.training.validation import Validator, ranking_score

LOG_SECONDS = 30  # the longest silence, where steps are slow
EXPLOSION = 1e5  # a loss this many times the first one logged has diverged

Progress = Callable[[float, float], None]  # takes what is done, and the total
Log = Callable[[dict[str, Any]], None]  # takes each line of the metrics


class Stopwatch:
    """Sums the time spent getting batches, on the device's own clock."""

    def __init__(self, device: torch.device) -> None:
        self.on_gpu = device.type == "cuda"
        self.marks: list[Any] = []

    def timed(self, batches: Iterator[Batch]) -> Batch:
        """The next batch."""
        self._mark()
        batch = next(batches)
        self._mark()
        return batch

    def share(self) -> float:
        """The batches' share of the time since the first one after the last call."""
        self._mark()
        marks, self.marks = self.marks, []
        if self.on_gpu:
            marks[-1].synchronize()
            marks = [marks[0].elapsed_time(mark) for mark in marks]
        return (sum(marks[1::2]) - sum(marks[:-1:2])) / (marks[-1] - marks[0])

    def _mark(self) -> None:
        if self.on_gpu:
            self.marks.append(torch.cuda.Event(enable_timing=True))
            self.marks[-1].record()
        else:
            self.marks.append(time.perf_counter())


class Trainer:
    """Takes a model from where its run stands to the end of the schedule."""

    def __init__(
        self,
        recipe: Recipe,
        model: EdgeModel,
        state: RunState,
        folder: RunFolder,
        processes: Processes,
    ) -> None:
        self.recipe, self.state, self.folder, self.processes = recipe, state, folder, processes
        optical = model.spec.front_end == "optical"
        self.source = open_source(recipe, processes.device, optical)
        validates = recipe.validation.times and processes.is_main
        self.validator = (
            Validator(recipe, processes.device, optical, self.source.label_kind)
            if validates
            else None
        )
        model.to(processes.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._set_training(model)
        self.objective = Objective(model, recipe, processes.device)
        self.shared: torch.nn.Module = self.objective
        self.updater = Updater(model, recipe.optimiser)
        self.stopwatch = Stopwatch(processes.device)
        self.draws_per_step = recipe.optimiser.accumulate * processes.size
        self.replays = (
            recipe.run.cuda_graph and processes.device.type == "cuda" and processes.size == 1
        )
        self.recorded: RecordedPass | None = None
        samples = recipe.schedule.epochs * self.source.count
        by_epochs = math.ceil(samples / (recipe.data.batch * self.draws_per_step))
        self.steps = min(recipe.schedule.steps or math.inf, by_epochs or math.inf)

    @property
    def progress(self) -> float:
        """From 0 to 1, by the steps or the time, whichever is further spent."""
        budget = self.recipe.schedule.minutes * 60 or math.inf
        return min(1.0, max(self.state.step / self.steps, self.state.seconds / budget))

    def run(self, progress: Progress, log: Log) -> None:
        """Train, with a checkpoint at every validation and every few minutes."""
        state, settings, processes = self.state, self.recipe.run, self.processes
        batches = self.source.batches(
            count(state.step * self.draws_per_step + processes.rank, processes.size)
        )
        if processes.size > 1:
            self.shared = DistributedDataParallel(self.objective, find_unused_parameters=True)
        if settings.compile:
            self.shared = cast(torch.nn.Module, torch.compile(self.shared, dynamic=False))
        if processes.device.type == "cpu" and not self.source.workers:
            batches = prefetched(batches, self.source.ahead)
        if self.validator and self.recipe.fine_tunes and not state.best_scores:
            log(self._score_start())
        losses: list[Tensor] = []
        logged = saved = state.seconds
        zero = None
        while self.progress < 1:
            factor = rate_factor(self.recipe.schedule, self.progress)
            losses.append(self._step(batches, factor))
            # The clock starts after the first step, in which kernels load and workers start.
            zero = zero or time.perf_counter() - state.seconds
            state.seconds = processes.mean(time.perf_counter() - zero)
            validations = math.floor(self.progress * (self.recipe.validation.times or 1))
            validating = validations > state.validations
            saving = state.seconds - saved >= settings.checkpoint_minutes * 60
            logging = state.step % settings.log_steps == 0
            if validating or saving or logging or state.seconds - logged >= LOG_SECONDS:
                state.validations = validations
                log(self._log_and_save(losses, factor, validating, saving))
                losses, logged = [], state.seconds
                saved = state.seconds if saving else saved
            progress(self.progress, 1)

    def _score_start(self) -> dict[str, Any]:
        """Validate the model as it came, which is then kept unless training improves on it."""
        row = {"step": self.state.step, **self._validate()}
        self.state.metrics_bytes = self.folder.log(row)
        self.save()
        return row

    def _set_training(self, model: EdgeModel) -> None:
        for module in model.train().modules():
            if isinstance(module, torch.nn.BatchNorm2d) and self.recipe.model.frozen_statistics:
                module.eval()

    def _step(self, batches: Iterator[Batch], factor: float) -> Tensor:
        # Dropout, like the batches, must not depend on where a run was resumed.
        torch.manual_seed(hash((self.recipe.seed, self.state.step, self.processes.rank)))
        loss = self._replay(batches) if self.replays else self._accumulate(batches)
        self.updater.update(self.state.step, factor)
        self.state.step += 1
        return loss

    def _replay(self, batches: Iterator[Batch]) -> Tensor:
        self.batch = self.stopwatch.timed(batches)
        self.recorded = self.recorded or RecordedPass(self.objective, self.batch)
        return self.recorded(self.batch)

    def _accumulate(self, batches: Iterator[Batch]) -> Tensor:
        parts = self.recipe.optimiser.accumulate
        no_sync = getattr(self.shared, "no_sync", nullcontext)  # only the last part is exchanged
        losses = []
        for part in range(parts):
            self.batch = self.stopwatch.timed(batches)
            with no_sync() if part < parts - 1 else nullcontext():
                loss = self.shared(self.batch) / parts
                loss.backward()
            losses.append(loss.detach())
        return sum(losses[1:], losses[0])

    def _log_and_save(
        self, losses: list[Tensor], factor: float, validating: bool, saving: bool
    ) -> dict[str, Any]:
        state = self.state
        loss = self.processes.mean(torch.stack(losses).mean().item())
        row = {
            "step": state.step,
            "progress": round(self.progress, 4),
            "seconds": round(state.seconds, 2),
            "loss": loss,
            "rate": self.recipe.optimiser.rate * factor,
            "data_share": round(self.stopwatch.share(), 4),
        }
        state.first_loss = state.first_loss or loss
        self._check_divergence(loss)
        if validating or saving:
            self._check_divergence(self.processes.mean(self._loss_after_update()))
        if self.processes.is_main:
            row |= self._validate() if validating else {}
            state.metrics_bytes = self.folder.log(row)
            if validating or saving:
                self.save()
            if saving and self.recipe.run.checkpoint_minutes:
                self.folder.draw_curves()
        return row

    @torch.no_grad()
    def _loss_after_update(self) -> float:
        """The last batch's loss again, as the last update may be the one that wrecks the model."""
        with self.objective.statistics_kept():
            return self.objective(self.batch).item()

    def _validate(self) -> dict[str, float]:
        """Score the model, and keep it if it is the best so far, or if nothing can tell."""
        state, model = self.state, self.updater.result.eval()
        scores = self.validator.score(model, self.objective, self.folder) if self.validator else {}
        self._set_training(self.updater.model)
        self._check_divergence(scores.get("val_loss", 0), bounded=False)
        if not state.best_scores or ranking_score(scores) >= ranking_score(state.best_scores):
            state.best_step, state.best_scores = state.step, scores
            recipe = self.recipe.portable()
            save_model(model, self.folder.best, recipe=recipe, scores=scores, overwrite=True)
        return scores

    def save(self) -> None:
        """Write the checkpoint."""
        write_checkpoint(self.folder.checkpoint, self.state, self.updater.state())

    def _check_divergence(self, loss: float, bounded: bool = True) -> None:
        if not math.isfinite(loss) or (bounded and loss > EXPLOSION * self.state.first_loss > 0):
            raise TrainingError(
                f"training diverged by step {self.state.step}, to a loss of {loss:.3g}. "
                "The last good checkpoint is kept: start from it in a new folder, with "
                f"--set model.weights={self.folder.checkpoint} and a lower optimiser.rate"
            )
