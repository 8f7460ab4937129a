"""`sar_edges.detect_batch`: many scenes into a folder."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from sar_edges.batch.inputs import find_scenes, locate
from sar_edges.batch.local import run_here, run_in_workers
from sar_edges.batch.naming import name_outputs
from sar_edges.batch.records import checksum
from sar_edges.batch.report import REPORT_NAME, BatchReport, Outcome
from sar_edges.batch.task import Task, with_absolute_paths
from sar_edges.batch.tracker import Tracker
from sar_edges.detection.job import JobOptions, Paths, Progress, as_list
from sar_edges.detection.regions.job import RegionJob
from sar_edges.errors import OutputError, UsageError
from sar_edges.extras import explaining_extras
from sar_edges.files import atomic_output, clear_leftovers, local_path, scratch_folder
from sar_edges.outputs import KINDS

_DRIVERS = {".gtiff": ".tif", ".cog": ".tif", ".geotiff": ".tif", ".geopackage": ".gpkg"}


def detect_batch(inputs: Paths, output: Paths, **options: Any) -> BatchReport:
    """Detect edges in paths, folders, globs and list files, doing only what `output` lacks.

    The options are the command's, with underscores: `format` is one kind of output or several,
    `strength` is a second folder, and `workers=0` starts no process. A scene that fails is in the
    report, and does not raise. `progress(done, total)` counts scenes, with fractions for those
    under way; it and `on_outcome(outcome)` are called in the caller's thread.
    """
    return run_batch(JobOptions, inputs, output, **options)


def segment_batch(inputs: Paths, output: Paths, **options: Any) -> BatchReport:
    """`detect_batch` for regions. It takes the options of `sar-edges segment`."""
    return run_batch(RegionJob, inputs, output, **options)


def run_batch(
    product: type[JobOptions],
    inputs: Paths,
    output: Paths,
    *,
    format: str | Iterable[str] = "tif",
    strength: str | Path | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
    on_outcome: Callable[[Outcome], None] | None = None,
    **options: Any,
) -> BatchReport:
    """`detect_batch`, for any product."""
    job, places = with_absolute_paths(product.of(**options)), _places(output, format)
    job.check_outputs([Path(f"each{suffix}") for _, suffix in places])
    if workers is not None and (scheduler or not isinstance(workers, int) or workers < 0):
        raise UsageError("--workers is a whole number from 0 up, and does not go with --scheduler")
    folders = [folder for folder, _ in places]
    strength_folder = None if strength is None else _folder(strength)
    if strength_folder in folders:
        raise UsageError("in a batch, --strength names a folder other than the output")
    folders += [strength_folder] if strength_folder else []
    found = find_scenes(inputs)
    for folder in folders:
        clear_leftovers(folder)
        with scratch_folder(folder):  # fails now, and once, if nothing can be written
            pass
    tasks = _plan(found.scenes, places, strength_folder, job)
    tracker = Tracker(tasks, progress, on_outcome)
    _refuse_inputs_as_outputs(tasks, tracker)
    try:
        with explaining_extras():
            _run(tracker, workers, scheduler)
    finally:
        for folder in folders:
            clear_leftovers(folder)
    report = BatchReport(tracker.outcomes(), found.passed_over)
    with (
        suppress(OSError, OutputError),  # on a full disk, the caller still gets the report
        atomic_output(folders[0] / REPORT_NAME, overwrite=True) as partial,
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


def _places(output: Paths, formats: str | Iterable[str]) -> list[tuple[Path, str]]:
    """The folder and extension of each of a scene's outputs."""
    folders = list(map(_folder, as_list(output)))
    suffixes = list(map(format_suffix, [formats] if isinstance(formats, str) else formats))
    if len(folders) == len(suffixes):
        return list(dict.fromkeys(zip(folders, suffixes, strict=True)))
    if 1 not in (len(folders), len(suffixes)):
        raise UsageError("with several output folders, give --format once, or once for each")
    return list(dict.fromkeys((folder, suffix) for folder in folders for suffix in suffixes))


def _folder(path: str | os.PathLike[str]) -> Path:
    folder = Path(os.path.realpath(local_path(path)))
    if folder.suffix.lower() in KINDS and not folder.is_dir():
        raise UsageError(
            f"a batch writes into a folder, and {folder.name} names a file; give a folder, "
            "with --format for the kind of output, or combine the inputs with --stack"
        )
    return folder


def _plan(
    scenes: list[str], places: list[tuple[Path, str]], strength: Path | None, job: JobOptions
) -> list[Task]:
    sources, model = list(map(locate, scenes)), checksum(job.info.path)
    named = zip(*(name_outputs(sources, *place) for place in places), strict=True)
    return [
        Task(name, source, outputs, strength and strength / f"{outputs[0].stem}.tif", job, model)
        for name, source, outputs in zip(scenes, sources, named, strict=True)
    ]


def _refuse_inputs_as_outputs(tasks: list[Task], tracker: Tracker) -> None:
    """A task guards its own input; here, each is kept from the others' as well."""
    sources = {task.source for task in tasks}
    sources |= {os.path.realpath(source) for source in sources if os.path.islink(source)}
    for task in tasks:
        for path in sources.intersection(map(str, task.paths)):
            error = OutputError(f"{path} is an input, and is never replaced; write elsewhere")
            tracker.finish(task, task.failure(error))


def _run(tracker: Tracker, workers: int | None, scheduler: str | None) -> None:
    if not (tasks := tracker.unfinished()):
        return
    if scheduler:
        from sar_edges.batch.cluster import run_on_cluster

        run_on_cluster(tasks, tracker, scheduler)
    elif workers == 0:
        run_here(tasks, tracker)
    else:
        run_in_workers(tasks, tracker, workers)
