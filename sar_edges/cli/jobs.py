"""What `detect` and `segment` share: their options, and running one scene or a batch."""

import inspect
import os
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial, wraps
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sar_edges.cli.options import Device, Json, Overwrite, Quiet, option
from sar_edges.cli.progress import progress_bar
from sar_edges.cli.reading import with_reading_options
from sar_edges.errors import UsageError

if TYPE_CHECKING:
    from sar_edges.detection.job import JobOptions
    from sar_edges.scenes import ReadOptions

Run = Callable[..., None]  # takes the job's class, and the command's own options as keywords

_Inputs = typer.Argument(metavar="INPUT...", help="Scenes, folders, globs or .txt lists of them.")
_Output = option(
    "OUTPUT",
    "A .tif, .gpkg, .geojson or .png file, or a folder. May be repeated.",
    "--output",
    "-o",
)
_Format = option(
    "KIND",
    "What to write in a folder: tif (the default), gpkg, geojson or png. May be repeated.",
    "--format",
    "-f",
)
_Model = option(
    "NAME|FILE", "A model from `sar-edges models`, or a weights file. Default: compact."
)
_Alpha = option("A", "How widely --model gr averages, in pixels. Default: 4.")
_Strength = option("FILE", "Also write the edge strength of every pixel. In a batch, a folder.")
_Crs = option("CRS", "Reproject the output to this CRS; utm picks the scene's zone.", "--crs")
_Creation = option("NAME=VALUE", "A GeoTIFF creation option. May be repeated.", "--co")
_Tile = option("N", "The side of a tile in pixels. Smaller tiles need less memory.")
_Precision = option("auto|float32", "Use float32 to turn off the faster 8- and 16-bit arithmetic.")
_Threads = option("N", "The number of cores to use. Default: all.")
_Workers = option("N", "How many scenes of a batch to run at once. Default: by their size.")
_Scheduler = option("ADDRESS", "Run on the dask cluster with this scheduler.")


def job_command(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command all the shared options. It gets them as `run`, which it then calls."""
    own, shared = (
        [each for each in inspect.signature(function).parameters.values() if each.name != name]
        for function, name in ((command, "run"), (_run, "product"))
    )
    shared = [each for each in shared if each.kind != each.VAR_KEYWORD]

    @wraps(command)
    def merged(**arguments: Any) -> None:
        given = {each.name: arguments.pop(each.name) for each in shared}
        command(**arguments, run=partial(_run, **given))

    ordered = [each.replace(kind=each.KEYWORD_ONLY) for each in (*shared[:2], *own, *shared[2:])]
    merged.__signature__ = inspect.Signature(ordered)  # type: ignore[attr-defined]
    return with_reading_options(merged)


def _run(
    product: "type[JobOptions]",
    inputs: Annotated[list[str], _Inputs],
    outputs: Annotated[list[str], _Output],
    formats: Annotated[list[str] | None, _Format] = None,
    model: Annotated[str | None, _Model] = None,
    alpha: Annotated[float | None, _Alpha] = None,
    strength: Annotated[str | None, _Strength] = None,
    crs: Annotated[str | None, _Crs] = None,
    creation_options: Annotated[list[str] | None, _Creation] = None,
    tile: Annotated[int | None, _Tile] = None,
    device: Device = "auto",
    precision: Annotated[str, _Precision] = "auto",
    threads: Annotated[int | None, _Threads] = None,
    workers: Annotated[int | None, _Workers] = None,
    scheduler: Annotated[str | None, _Scheduler] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    quiet: Quiet = False,
    *,
    reading: "ReadOptions",
    **options: Any,
) -> None:
    from sar_edges.batch.inputs import find_scenes, is_collection
    from sar_edges.outputs import KINDS

    options |= {name: value for name, value in vars(reading).items() if name != "optical"}
    options |= {"model": model, "alpha": alpha, "crs": crs, "creation_options": creation_options}
    options |= {"tile": tile, "device": device, "precision": precision, "threads": threads}
    options["overwrite"] = overwrite
    if not all([*inputs, *outputs]):
        raise UsageError("a path is empty; is a shell variable unset?")
    folders = [path for path in outputs if path.endswith(("/", os.sep)) or os.path.isdir(path)]
    named_files = not folders and outputs[0].lower().endswith(tuple(KINDS))
    scenes = (
        find_scenes(inputs).scenes if named_files and any(map(is_collection, inputs)) else inputs
    )
    if not folders and (reading.stack or (len(scenes) == 1 and not is_collection(scenes[0]))):
        if formats:
            _check_formats(formats, outputs)
        _run_one(product.of(**options), scenes, outputs, strength, scheduler, as_json, quiet)
        return
    if reading.stack and len(inputs) > 1:
        raise UsageError(
            f"--stack makes one map of its inputs; name a file, not the folder {folders[0]}"
        )
    options |= {"format": formats or "tif", "strength": strength}
    options |= {"workers": workers, "scheduler": scheduler}
    _run_many(product, inputs, outputs, options, as_json, quiet)


def _check_formats(formats: list[str], outputs: list[str]) -> None:
    from sar_edges.batch.run import format_suffix
    from sar_edges.outputs import KINDS

    kinds = {KINDS.get(os.path.splitext(output)[1].lower()) for output in outputs}
    for name in formats:
        if KINDS[suffix := format_suffix(name)] not in kinds:
            raise UsageError(
                f"for --format {name}, end {outputs[0]} in {suffix}, or in / for a folder"
            )


def _run_one(
    job: "JobOptions",
    scenes: list[str],
    outputs: list[str],
    strength: str | None,
    scheduler: str | None,
    as_json: bool,
    quiet: bool,
) -> None:
    import json

    from sar_edges.detection.job import detect_to_file

    started, strip_source = time.monotonic(), None
    with ExitStack() as stack:
        if scheduler:
            from sar_edges.batch.cluster import by_blocks, connect

            strip_source = by_blocks(stack.enter_context(connect(scheduler)), scenes, job)
        progress = stack.enter_context(progress_bar(f"finding {job.product}", quiet))
        source = scenes if len(scenes) > 1 else scenes[0]
        summary = detect_to_file(
            source, outputs, job, strength=strength, progress=progress, strip_source=strip_source
        )
    if as_json:
        facts = {"output": outputs[0], "outputs": outputs, "strength": strength, **vars(summary)}
        found = facts.pop("found")
        print(json.dumps(facts | found, indent=2))
    if not quiet:
        *others, last = filter(None, (*outputs, strength))
        written = f"{', '.join(others)} and {last}" if others else last
        seconds = time.monotonic() - started
        line = f"{summary.tags['source']}: {summary}; wrote {written} in {seconds:.1f} s"
        print(line, file=sys.stderr)


def _run_many(
    product: "type[JobOptions]",
    inputs: list[str],
    outputs: list[str],
    options: dict[str, Any],
    as_json: bool,
    quiet: bool,
) -> None:
    from sar_edges.batch.run import run_batch

    with progress_bar(f"finding {product.product}", quiet) as progress:
        report = run_batch(product, inputs, outputs, progress=progress, **options)
    if as_json:
        print(report.to_json())
    if report.failed or not quiet:
        print(report.table(failures_only=quiet), file=sys.stderr)
    if report.failed:
        raise typer.Exit(1)
