"""`sar_edges.detect_batch`: many scenes into a folder."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from sar_edges.batch.inputs import Inputs, find_scenes, locate
from sar_edges.batch.local import run_here, run_in_workers
from sar_edges.batch.naming import name_outputs
from sar_edges.batch.records import checksum
from sar_edges.batch.report import REPORT_NAME, Outcome, Report
from sar_edges.batch.tally import Tally
from sar_edges.batch.task import Task, portable
from sar_edges.detection.job import JobOptions, Progress, local_path
from sar_edges.errors import OutputError, UsageError
from sar_edges.files import atomic_output, clear_leftovers, scratch_folder
from sar_edges.outputs import KINDS, output_kind

_DRIVERS = {".gtiff": ".tif", ".cog": ".tif", ".geotiff": ".tif", ".geopackage": ".gpkg"}


def detect_batch(
    inputs: Inputs,
    output: str | Path,
    *,
    format: str = "tif",
    strength: str | Path | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
    on_outcome: Callable[[Outcome], None] | None = None,
    **options: Any,
) -> Report:
    """Detect edges in paths, folders, globs and list files, doing only what `output` lacks.

    A scene that fails is in the report, and does not raise. `progress(done, total)` counts scenes,
    with fractions for those under way; it and `on_outcome` are called in the caller's thread.
    `strength` is a second folder. `workers=0` starts no process. The other options are those of
    `sar_edges.detect`, and `overwrite`, `crs`, `min_length` and `creation_options`.
    """
    job, suffix = portable(JobOptions.of(**options)), format_suffix(format)
    output_kind(f"each{suffix}", job.writing)
    if workers is not None and (scheduler or not isinstance(workers, int) or workers < 0):
        raise UsageError("--workers is a whole number from 0 up, and does not go with --scheduler")
    found = find_scenes(inputs)
    folders = _make_folders(output, strength)
    tasks = _plan(found.scenes, folders, suffix, job)
    tally = Tally(tasks, progress, on_outcome)
    _refuse_inputs_as_outputs(tasks, tally)
    try:
        _run(tally, workers, scheduler)
    finally:
        for folder in folders.values():
            clear_leftovers(folder)
    report = Report(tally.outcomes(), found.passed_over)
    with (
        suppress(OSError, OutputError),  # on a full disk, the caller still gets the report
        atomic_output(folders["edges"] / REPORT_NAME, overwrite=True) as partial,
    ):
        partial.write_text(report.to_json(), encoding="ascii")
    return report


def format_suffix(name: str) -> str:
    """The extension for a format named by extension or by GDAL driver."""
    suffix = f".{name.lower().lstrip('.')}"
    suffix = _DRIVERS.get(suffix, suffix)
    if suffix not in KINDS:
        raise UsageError(f"--format is one of {', '.join(key[1:] for key in KINDS)}, not {name!r}")
    return suffix


def _make_folders(output: str | Path, strength: str | Path | None) -> dict[str, Path]:
    folders = {"edges": Path(os.path.realpath(local_path(output)))}
    if strength is not None:
        folders["strength"] = Path(os.path.realpath(local_path(strength)))
        if folders["strength"] == folders["edges"]:
            raise UsageError("in a batch, --strength names a folder other than the output")
    for folder in folders.values():
        if folder.suffix.lower() in KINDS and not folder.is_dir():
            raise UsageError(
                f"a batch writes into a folder, and {folder.name} names a file; give a folder, "
                "with --format for the kind of output, or combine the inputs with --stack"
            )
    for folder in folders.values():
        clear_leftovers(folder)
        with scratch_folder(folder):  # fails now, and once, if nothing can be written
            pass
    return folders


def _plan(scenes: list[str], folders: dict[str, Path], suffix: str, job: JobOptions) -> list[Task]:
    sources, model = list(map(locate, scenes)), checksum(job.info.path)
    outputs = name_outputs(sources, folders["edges"], suffix)
    tasks = []
    for name, source, output in zip(scenes, sources, outputs, strict=True):
        targets = {"edges": output}
        if "strength" in folders:
            targets["strength"] = folders["strength"] / f"{output.stem}.tif"
        tasks.append(Task(name, source, targets, job, model))
    return tasks


def _refuse_inputs_as_outputs(tasks: list[Task], tally: Tally) -> None:
    """A task guards its own input; here, each is kept from the others' as well."""
    sources = {task.source for task in tasks}
    sources |= {os.path.realpath(source) for source in sources if os.path.islink(source)}
    for task in tasks:
        for path in sources.intersection(map(str, task.targets.values())):
            error = OutputError(f"{path} is an input, and is never replaced; write elsewhere")
            tally.finish(task, task.failure(error))


def _run(tally: Tally, workers: int | None, scheduler: str | None) -> None:
    if not (tasks := tally.unfinished()):
        return
    if scheduler:
        from sar_edges.batch.cluster import run_on_cluster

        run_on_cluster(tasks, tally, scheduler)
    elif workers == 0:
        run_here(tasks, tally)
    else:
        run_in_workers(tasks, tally, workers)
