"""`sar-edges train`."""

import os
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from sar_edges.cli.options import Device, Quiet
from sar_edges.cli.progress import progress_bar


def train(
    recipe: Annotated[Path, typer.Argument(metavar="RECIPE", help="A TOML recipe.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="RUN", help="The run's folder.")
    ],
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a key, as in schedule.minutes=20."),
    ] = None,
    device: Device = "auto",
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Discard the run in RUN, rather than resume it.")
    ] = False,
    quiet: Quiet = False,
) -> None:
    """Train a model, and write RUN/model.safetensors. The same command resumes a stopped run."""
    from sar_edges.recipes import load_recipe
    from sar_edges.training.recipe import Recipe

    checked = load_recipe(recipe, Recipe, overrides or ())  # before torch, which is slow to load

    from sar_edges.training import run

    quiet = quiet or os.environ.get("RANK", "0") != "0"

    def tell(message: str) -> None:
        if not quiet:
            print(message, file=sys.stderr)

    def log(row: dict[str, Any]) -> None:
        if "val_loss" in row or not sys.stderr.isatty():
            tell(_describe(row))

    bar = partial(progress_bar, quiet=quiet)
    outcome = run.train(checked, output, device, overwrite, bar, log, tell)
    scores = f" ({_describe(outcome.scores)})" if outcome.scores else ""
    tell(
        f"Trained for {outcome.steps} steps in {outcome.seconds / 60:.1f} min; "
        f"{outcome.weights} is the model of step {outcome.best_step}{scores}"
    )
    if outcome.scores_before:
        before, after = outcome.scores_before["val_ods"], outcome.scores["val_ods"]
        tell(f"ODS on the held-out labels: {before:.3f} before fine-tuning, {after:.3f} after")
        if outcome.best_step == 0:
            tell("Training did not help, so the old weights are kept; try a lower optimiser.rate")


def _describe(row: dict[str, Any]) -> str:
    return "  ".join(
        f"{key} {value:.5g}" if isinstance(value, float) else f"{key} {value}"
        for key, value in row.items()
    )
