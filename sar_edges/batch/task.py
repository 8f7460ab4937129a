"""One scene of a batch, wherever it runs: skip it, refuse it, or make and publish it."""

import json
import os
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import sar_edges
from sar_edges.batch.inputs import locate, why_absent
from sar_edges.batch.naming import belongs_to_another, scratch_key, source_id
from sar_edges.batch.records import Record, checksum, fingerprint, read_record, record_path
from sar_edges.batch.report import Outcome, Status
from sar_edges.detection.job import JobOptions, Progress, StripSource, write_results
from sar_edges.errors import OutputError, SarEdgesError, UsageError
from sar_edges.extras import explaining_extras
from sar_edges.files import (
    BusyError,
    check_writable,
    protect_inputs,
    publish,
    scratch_folder,
    withdraw,
)
from sar_edges.models.metadata import BUNDLED
from sar_edges.outputs.stac import item_path, make_item, without_secrets
from sar_edges.scenes import Scene, open_scene


@dataclass(frozen=True)
class Task:
    """A scene and its outputs. Paths are absolute, as it may run on another machine."""

    name: str  # as the user gave it
    source: str
    outputs: tuple[Path, ...]  # each has a record and a STAC item of its own
    strength: Path | None  # recorded with the first output
    options: JobOptions
    model: str  # the weights' checksum

    @property
    def paths(self) -> list[Path]:
        return [path for output in self.outputs for path in self.assets(output).values()]

    def assets(self, output: Path) -> dict[str, Path]:
        """The files that an output's record covers, by role."""
        if self.strength and output == self.outputs[0]:
            return {self.options.product: output, "strength": self.strength}
        return {self.options.product: output}

    def running(self, **changes: object) -> "Task":
        return replace(self, options=self.options.running(**changes))

    def outcome(self, status: Status, reason: str) -> Outcome:
        return Outcome(without_secrets(self.name), self.outputs, status, reason)

    def failure(self, error: Exception) -> Outcome:
        """A failed outcome, whose error is always of one of the library's types."""
        message = without_secrets(str(error))
        if isinstance(error, SarEdgesError):
            error = type(error)(message)  # a traceback would keep the scene's pixels alive
        elif isinstance(error, OSError):
            error = OutputError(message)
        else:
            error = SarEdgesError(f"{type(error).__name__}: {message}")
        return replace(self.outcome("failed", str(error)), error=error)


def with_absolute_paths(options: JobOptions) -> JobOptions:
    """Options that mean the same in another working folder, or in another install."""
    info, reading = options.info, options.reading
    if info.module is not None:
        raise UsageError(
            "a batch takes a model's name or file; save the loaded model first, "
            "with sar_edges.models.weights.save_model"
        )
    options = options.running(
        model=info.name if info.path.parent == BUNDLED else info.path.resolve()
    )
    dem, geoid = (path and locate(path) for path in (reading.dem, reading.geoid))
    return replace(options, reading=replace(reading, dem=dem, geoid=geoid))


def run_task(
    task: Task,
    max_pixels: float = float("inf"),
    progress: Progress | None = None,
    strip_source: StripSource | None = None,
) -> Outcome | None:
    """Bring a scene's outputs up to date. None puts it off, as too large or busy in another run."""
    started = time.monotonic()
    try:
        if reason := why_absent(task.source):
            raise UsageError(reason)
        with explaining_extras(), ExitStack() as stack:
            partials = {
                path: stack.enter_context(scratch_folder(path.parent, scratch_key(path)))
                / path.name
                for path in sorted(task.paths)
            }
            scene = stack.enter_context(
                open_scene(task.source, task.options.reading, task.options.settings.threads)
            )
            outcome = _update(task, scene, partials, max_pixels, progress, strip_source)
    except BusyError:
        return None
    except Exception as error:  # no scene, however bad, stops the rest
        outcome = task.failure(error)
    return outcome and replace(outcome, seconds=time.monotonic() - started)


def _update(
    task: Task,
    scene: Scene,
    partials: dict[Path, Path],
    max_pixels: float,
    progress: Progress | None,
    strip_source: StripSource | None,
) -> Outcome | None:
    files = task.options.files(scene)
    inputs = [fingerprint(path) for path in files]
    present = {output: _present(task, output, files) for output in task.outputs}
    wanted: dict[Path, Record] = {}
    for output in task.outputs:
        settings = task.options.for_output(output).choices
        fresh = Record(source_id(task.source), inputs, task.model, settings, {}, {})
        record = read_record(output)
        if not (_is_current(task, output, present[output], record, fresh) and record):
            wanted[output] = fresh
        elif item_path(output) not in present[output]:
            item = _stage_item(task, scene, output, record, partials[output].parent)
            publish(item, item_path(output), overwrite=False)
    if not wanted:
        return task.outcome("skipped", "its input, model and settings are unchanged")
    if scene.window.width * scene.window.height * scene.channels > max_pixels:
        return None

    roles = {partials[path]: role for each in wanted for role, path in task.assets(each).items()}
    summary = write_results(scene, task.options, roles, progress, strip_source)
    for output, record in wanted.items():
        idle = task.options.choices.keys() - record.settings.keys()
        tags = {name: tag for name, tag in summary.tags.items() if name not in idle}
        _publish(task, scene, output, replace(record, tags=tags), partials, present[output])
    return task.outcome("done", str(summary))


def _publish(
    task: Task,
    scene: Scene,
    output: Path,
    record: Record,
    partials: dict[Path, Path],
    outdated: list[Path],
) -> None:
    assets, scratch = task.assets(output), partials[output].parent
    checksums = {role: checksum(partials[path]) for role, path in assets.items()}
    record = replace(record, checksums=checksums)
    item = _stage_item(task, scene, output, record, scratch)
    (scratch / "record").write_text(record.dumps(), encoding="ascii")
    # In this order, a kill leaves no output without its record, and no item without its output.
    for path in outdated:
        withdraw(path)
    record_path(output).parent.mkdir(exist_ok=True)
    publish(scratch / "record", record_path(output), overwrite=True)
    for path in reversed(assets.values()):
        publish(partials[path], path, overwrite=False)
    publish(item, item_path(output), overwrite=False)


def _present(task: Task, output: Path, inputs: list[str]) -> list[Path]:
    """An output's files that exist. Refuses any that could never be replaced."""
    present = list(filter(os.path.lexists, (item_path(output), *task.assets(output).values())))
    for path in present:
        protect_inputs(path, inputs)
        check_writable(path, overwrite=True)
    return present


def _is_current(
    task: Task, output: Path, present: list[Path], record: Record | None, wanted: Record
) -> bool:
    """Whether nothing is left to make. Refuses what is in the way and may not be replaced."""
    if not present:
        return False
    if belongs_to_another(record, task.source):
        raise OutputError(
            f"{output} was taken by another input meanwhile; run again for a new name"
        )
    assets, overwrite = task.assets(output), task.options.writing.overwrite
    difference = _why_different(assets, present, record, wanted)
    if difference and not overwrite:
        raise OutputError(f"{difference}; pass --overwrite to replace it")
    if difference or record is None:
        return False
    outdated = overwrite and record.tags.get("software") != f"sar-edges {sar_edges.__version__}"
    return not outdated and all(path in present for path in assets.values())


def _why_different(
    assets: dict[str, Path], present: list[Path], record: Record | None, wanted: Record
) -> str | None:
    """Why a file that is there is not what this task would make."""
    for role, path in assets.items():
        if path not in present:
            continue
        if record and (difference := record.difference(wanted)):
            return f"{path} exists, but {difference}"
        if record is None or role not in record.checksums:
            return f"{path} exists, and no batch recorded making it"
        if not path.is_file() or checksum(path) != record.checksums[role]:
            return f"{path} exists, but has been changed since it was made"
    return None if record else f"{present[0]} exists, and no batch recorded making it"


def _stage_item(task: Task, scene: Scene, output: Path, record: Record, scratch: Path) -> Path:
    provenance = {**record.tags, **record.settings, "model_sha256": record.model}
    item = make_item(scene, task.source, task.assets(output), record.checksums, provenance)
    (scratch / "item").write_text(json.dumps(item), encoding="ascii")
    return scratch / "item"
