"""Training the papers' networks alike: one recipe, one width, one time budget."""

import json
import multiprocessing
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import partial
from pathlib import Path
from typing import Any

import torch

from sar_edges.datasets import list_samples
from sar_edges.errors import OutputError, SarEdgesError, UsageError
from sar_edges.files import atomic_output
from sar_edges.machine import count_cores
from sar_edges.models.metadata import model_info
from sar_edges.recipes import check_recipe, load_recipe
from sar_edges.training.recipe import Recipe
from sar_edges.training.run import Bar, train

RECIPE = Path(__file__).with_name("comparison.toml")
SAR_NETWORKS = tuple(
    f"gr-{name}" for name in ("hed", "rcf", "bdcn", "cats", "dexined", "msmsfnet", "ban")
)
OPTICAL_NETWORKS = ("msmsfnet", "ban")
NETWORKS = SAR_NETWORKS + OPTICAL_NETWORKS
# BDCN's deep kernels have taps 96 pixels apart, which in a small crop fall mostly on padding. What
# they learn there misleads them on whole images, so it gets as many pixels in one large crop.
OWN_SETTINGS = {"gr-bdcn": ["data.crop=288", "data.batch=1"]}
WEIGHTS, CONDITIONS = "model.safetensors", "conditions.json"  # in each run's folder


def choose_networks(listed: str | None, optical: bool) -> list[str]:
    """The networks of a comma-separated list, by default those of the papers' SAR table."""
    names = listed.lower().replace(",", " ").split() if listed else SAR_NETWORKS
    if unknown := [name for name in names if name not in NETWORKS]:
        raise UsageError(f"unknown network {unknown[0]!r}; choose from {', '.join(NETWORKS)}")
    return [name for name in NETWORKS if name in names or (optical and name in OPTICAL_NETWORKS)]


def make_recipes(
    names: Sequence[str], data: Path, overrides: Sequence[str], base: Path | None = None
) -> dict[str, Recipe]:
    """The shared recipe, once for each network."""
    recipes = {}
    for name in names:
        own = {
            "model.architecture": name.removeprefix("gr-"),
            "model.front_end": "gr" if name in SAR_NETWORKS else "optical",
            "data.sources": str(data),
        }
        settings = [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in own.items()]
        defaults = [] if base else OWN_SETTINGS.get(name, [])
        recipes[name] = load_recipe(base or RECIPE, Recipe, [*defaults, *overrides, *settings])
    return recipes


def train_all(
    recipes: dict[str, Recipe],
    folder: Path,
    device: str,
    jobs: int,
    tell: Callable[[str], None],
    bar: Bar,
) -> dict[str, str]:
    """Train or resume what is unfinished, `jobs` at a time. Gives the reason for each failure."""
    waiting = {name: each for name, each in recipes.items() if not _is_done(each, folder / name)}
    if not waiting:
        return {}
    first = next(iter(waiting.values()))
    list_samples(first.data.sources[0], first.data.split)  # one error, not one for each network
    jobs = min(jobs, len(waiting))
    tell(f"Training {', '.join(waiting)} in {folder}, {jobs} at a time")
    tasks = {
        name: partial(_train_one, recipe, folder / name, device, jobs, bar)
        for name, recipe in waiting.items()
    }
    failures = {}
    for name, result in _in_processes(tasks, jobs) if jobs > 1 else tasks.items():
        try:
            tell(f"Trained {name} for {result()} steps")
        except (SarEdgesError, RuntimeError) as error:  # torch, or a process that died
            failures[name] = str(error)
            tell(f"{name} failed: {error}")
    return failures


def read_conditions(run: Path) -> dict[str, Any]:
    """How long and on what a finished run was trained, if that was kept."""
    path = run / CONDITIONS
    return json.loads(path.read_bytes()) if path.exists() else {}


def _is_done(recipe: Recipe, run: Path) -> bool:
    """The weights file alone tells, so checkpoints need not travel from the training host."""
    if not (run / WEIGHTS).exists():
        return False
    # Reading the stored recipe gives defaults to the keys that its release did not have.
    earlier = check_recipe(model_info(run / WEIGHTS).recipe, Recipe, str(run))
    stored, wanted = (each.model_dump(mode="json") for each in (earlier, recipe))
    for values in (stored, wanted):
        values["run"] = None
        values["data"] = values["data"] | dict.fromkeys(("sources", "workers", "memory"))
    if changed := [table for table in wanted if stored[table] != wanted[table]]:
        raise OutputError(
            f"{run} was trained with {changed[0]} = {stored[changed[0]]}; give the same "
            "options, another folder, or --score-only"
        )
    return True


def _in_processes(
    tasks: dict[str, partial[int]], jobs: int
) -> Iterator[tuple[str, Callable[[], int]]]:
    """Each task's name and a function that gives its result, as they finish."""
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        try:
            futures = {pool.submit(task): name for name, task in tasks.items()}
            for future in as_completed(futures):
                yield futures[future], future.result
        except BaseException:  # Ctrl-C: the pool would go on to the queued tasks
            for child in multiprocessing.active_children():
                child.terminate()
            raise


def _train_one(recipe: Recipe, run: Path, device: str, jobs: int, bar: Bar) -> int:
    if jobs > 1:
        torch.set_num_threads(max(1, count_cores() // jobs))
        outcome = train(recipe, run, device, log=_stop_if_orphaned)
    else:
        outcome = train(recipe, run, device, bar=lambda stage: bar(f"{stage} {run.name}"))
    on_gpu = device != "cpu" and torch.cuda.is_available()
    conditions = {
        "format_version": 1,
        "steps": outcome.steps,
        "minutes": outcome.seconds / 60,
        "device": torch.cuda.get_device_name() if on_gpu else "CPU",
        "threads": torch.get_num_threads(),
        "jobs": jobs,
    }
    with atomic_output(run / CONDITIONS, overwrite=True) as path:
        path.write_text(json.dumps(conditions))
    return outcome.steps


def _stop_if_orphaned(*_: object) -> None:
    """A run that outlived a killed command would keep its folder locked."""
    parent = multiprocessing.parent_process()
    if parent and not parent.is_alive():
        os._exit(1)
