"""`sar-edges compare`."""

import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sar_edges.cli.evaluate import Seeds, Split, Stacks, option
from sar_edges.cli.options import Device, Quiet
from sar_edges.cli.progress import progress_bar
from sar_edges.cli.reading import with_reading_options
from sar_edges.errors import TrainingError, UsageError

if TYPE_CHECKING:
    from sar_edges.scenes import ReadOptions


@with_reading_options
def compare(
    data: Annotated[Path, typer.Argument(metavar="DATA", help="BSDS500, or a pack of it.")],
    output: Annotated[
        Path, option("The folder for the runs and results.", "--output", "-o", metavar="FOLDER")
    ],
    width: Annotated[float, option("The width factor of every network.")] = 0.125,
    minutes: Annotated[float, option("The training time of each network.")] = 15,
    networks: Annotated[str | None, option("Train only these, such as gr-hed,gr-cats.")] = None,
    optical: Annotated[bool, option("Add optical msmsfnet and BAN.", "--optical")] = False,
    recipe: Annotated[
        Path | None, option("A training recipe in place of the built-in one.")
    ] = None,
    overrides: Annotated[
        list[str] | None, option("Change a key of the recipe.", "--set", metavar="KEY=VALUE")
    ] = None,
    model: Annotated[
        list[str] | None, option("Another model to compare; may be repeated.", metavar="NAME|FILE")
    ] = None,
    split: Split = "test",
    seeds: Seeds = 1,
    stacks: Stacks = None,
    scene: Annotated[list[str] | None, option("A scene to draw on; may be repeated.")] = None,
    train_only: Annotated[bool, option("Stop after training.", "--train-only")] = False,
    score_only: Annotated[
        bool, option("Take the finished runs as they are.", "--score-only")
    ] = False,
    device: Device = "auto",
    jobs: Annotated[int, option("How many networks train at once.", min=1)] = 1,
    quiet: Quiet = False,
    *,
    reading: "ReadOptions",
) -> None:
    """Train the papers' networks on an equal budget, and compare them with GR.

    The same command again does only what is missing. The options from --scale on say how each
    --scene is read.
    """
    from sar_edges.detection.settings import Settings
    from sar_edges.evaluation.images import ImageSet
    from sar_edges.evaluation.repeatability import read_stacks
    from sar_edges.evaluation.report import counter
    from sar_edges.training import comparison_runs
    from sar_edges.training.comparison import Comparison, list_entries, read_scenes

    def tell(message: str) -> None:
        if not quiet:
            print(message, file=sys.stderr)

    bar = partial(progress_bar, quiet=quiet)
    if train_only and score_only:
        raise UsageError("give --train-only or --score-only, not both")
    names = comparison_runs.choose_networks(networks, optical or (score_only and not networks))
    # Whatever the scoring needs is opened now, so that a slip does not show hours later.
    images = ImageSet(data, split, range(seeds))
    total = 0 if train_only else len(images.samples) * seeds
    device = Settings(device=device).device
    comparison = Comparison(output, images, read_stacks(stacks) if stacks else {}, device)
    scenes = read_scenes(scene or [], reading)
    list_entries(output, [], model or [])

    failures = {}
    if not score_only:
        settings = [f"model.width={width}", f"schedule.minutes={minutes}", *(overrides or [])]
        recipes = comparison_runs.make_recipes(names, data, settings, recipe)
        failures = comparison_runs.train_all(recipes, output, device, jobs, tell, bar)
    if not train_only:
        entries = list_entries(output, names, model or [])
        for entry in entries:
            with bar(f"Scoring {entry.name}") as progress:
                comparison.add(entry, counter(progress, total))
        print(comparison.write())
        for name, pixels in scenes.items():
            comparison.draw(entries, name, *pixels)
        tell(f"Wrote comparison.md, comparison.json and the pictures to {output}")
    if failures:
        raise TrainingError("; ".join(f"{name}: {why}" for name, why in failures.items()))
