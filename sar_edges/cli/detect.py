"""`sar-edges detect`."""

import os
import sys
import time
from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sar_edges.cli.options import Device, Json, Overwrite, Quiet
from sar_edges.cli.progress import progress_bar
from sar_edges.cli.reading import with_reading_options
from sar_edges.errors import UsageError

if TYPE_CHECKING:
    from sar_edges.scenes import ReadOptions


def _option(metavar: str, text: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=text, show_default=False)


_Inputs = typer.Argument(metavar="INPUT...", help="Scenes, folders, globs or .txt lists of them.")
_Output = _option("OUTPUT", "A .tif, .gpkg, .geojson or .png, or a folder.", "--output", "-o")
_Format = _option("KIND", "In a folder: tif (default), gpkg, geojson or png.", "--format", "-f")
_Model = _option("NAME|FILE", "One of `sar-edges models`, or a weights file. Default: compact.")
_FalseAlarms = _option("RATE", "The share of flat speckle to mark. Default: under 1e-4.")
_Strength = _option("FILE", "Also write the unthinned strength; in a batch, to this folder.")
_Creation = _option("NAME=VALUE", "A GeoTIFF creation option; repeatable.", "--co")
_Workers = _option("N", "Scenes at a time in a batch. Default: by the scenes' size.")


@with_reading_options
def detect(
    inputs: Annotated[list[str], _Inputs],
    output: Annotated[str, _Output],
    kind: Annotated[str | None, _Format] = None,
    model: Annotated[str | None, _Model] = None,
    alpha: Annotated[float | None, _option("A", "The scale of --model gr. Default: 4.")] = None,
    false_alarms: Annotated[float | None, _FalseAlarms] = None,
    threshold: Annotated[float | None, _option("T", "A threshold on strength, in 0..1.")] = None,
    strength: Annotated[str | None, _Strength] = None,
    crs: Annotated[
        str | None, _option("CRS", "Reproject the output: a CRS, or utm.", "--crs")
    ] = None,
    min_length: Annotated[float, _option("METRES", "Drop shorter lines.")] = 0.0,
    creation_options: Annotated[list[str] | None, _Creation] = None,
    tile: Annotated[int | None, _option("N", "The side of a tile, in pixels.")] = None,
    device: Device = "auto",
    precision: Annotated[str, _option("auto|float32", "float32 forbids 16-bit sums.")] = "auto",
    threads: Annotated[int | None, _option("N", "Cores to use. Default: all.")] = None,
    workers: Annotated[int | None, _Workers] = None,
    scheduler: Annotated[str | None, _option("ADDRESS", "Run on this dask scheduler.")] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    quiet: Quiet = False,
    *,
    reading: "ReadOptions",
) -> None:
    """Find the edges in a scene, or in a batch of them.

    The output's extension picks its kind. With several inputs, an existing folder or a trailing
    slash, OUTPUT is a folder, and the same command again does only what is missing.

    \b
    sar-edges detect scene.tif -o edges.png
    sar-edges detect S1A_IW_SLC.zip --swath IW2 -o edges.gpkg
    sar-edges detect scenes/*.zip -o edges/
    """
    from sar_edges.batch.inputs import find_scenes, is_collection
    from sar_edges.outputs import KINDS

    options = vars(reading) | {
        "alpha": alpha,
        "false_alarms": false_alarms,
        "threshold": threshold,
        "tile": tile,
        "device": device,
        "precision": precision,
        "threads": threads,
        "overwrite": overwrite,
        "crs": crs,
        "min_length": min_length,
        "creation_options": creation_options or (),
    }
    if model is not None:
        options["model"] = model
    if not output or not all(inputs):
        raise UsageError("a path is empty; is a shell variable unset?")
    to_folder = output.endswith(("/", os.sep)) or os.path.isdir(output)
    scenes = inputs
    if not to_folder and output.lower().endswith(tuple(KINDS)) and any(map(is_collection, inputs)):
        scenes = find_scenes(inputs).scenes
    one_scene = reading.stack or (len(scenes) == 1 and not is_collection(scenes[0]))
    if one_scene and not to_folder:
        _check_format(kind, output)
        _detect_one(scenes, output, strength, scheduler, options, as_json, quiet)
        return
    if reading.stack and len(inputs) > 1:
        raise UsageError(
            f"--stack makes one map of its inputs; name a file, not the folder {output}"
        )
    options |= {"strength": strength, "workers": workers, "scheduler": scheduler}
    _detect_many(inputs, output, {"format": kind or "tif", **options}, as_json, quiet)


def _check_format(kind: str | None, output: str) -> None:
    if kind is not None:
        from sar_edges.batch.run import format_suffix
        from sar_edges.outputs import KINDS

        suffix = format_suffix(kind)
        if KINDS[suffix] != KINDS.get(os.path.splitext(output)[1].lower()):
            raise UsageError(f"for --format {kind}, end {output} in {suffix}, or in / for a folder")


def _detect_one(
    scenes: list[str],
    output: str,
    strength: str | None,
    scheduler: str | None,
    options: dict[str, Any],
    as_json: bool,
    quiet: bool,
) -> None:
    import json

    from sar_edges.detection.job import JobOptions, detect_to_file

    started, job, detector = time.monotonic(), JobOptions.of(**options), None
    with ExitStack() as stack:
        if scheduler:
            from sar_edges.batch.cluster import by_blocks, connect

            detector = by_blocks(stack.enter_context(connect(scheduler)), scenes, job)
        progress = stack.enter_context(progress_bar("detecting", quiet))
        source = scenes if len(scenes) > 1 else scenes[0]
        summary = detect_to_file(
            source, output, job, strength=strength, progress=progress, detector=detector
        )
    if as_json:
        print(json.dumps({"output": output, "strength": strength, **vars(summary)}, indent=2))
    if not quiet:
        written, seconds = (
            " and ".join(filter(None, (output, strength))),
            time.monotonic() - started,
        )
        line = f"{summary.tags['source']}: {summary}; wrote {written} in {seconds:.1f} s"
        print(line, file=sys.stderr)


def _detect_many(
    inputs: list[str], output: str, options: dict[str, Any], as_json: bool, quiet: bool
) -> None:
    from sar_edges.batch.run import detect_batch

    with progress_bar("detecting", quiet) as progress:
        report = detect_batch(inputs, output, progress=progress, **options)
    if as_json:
        print(report.to_json())
    if report.failed or not quiet:
        print(report.table(failures_only=quiet), file=sys.stderr)
    if report.failed:
        raise typer.Exit(1)
