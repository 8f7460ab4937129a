"""One scene of a batch, wherever it runs: skip it, refuse it, or make and publish it."""

import json
import os
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import sar_edges
from sar_edges.batch.inputs import locate, why_absent
from sar_edges.batch.naming import belongs_to_another, claim_key, identity
from sar_edges.batch.records import Record, checksum, fingerprint, read_record, record_path
from sar_edges.batch.report import Outcome, Status
from sar_edges.detection.job import (
    Detector,
    JobOptions,
    Progress,
    Targets,
    protect_inputs,
    remove_sidecars,
    write_results,
)
from sar_edges.errors import OutputError, SarEdgesError, UsageError
from sar_edges.files import BusyError, check_writable, publish, scratch_folder
from sar_edges.models.metadata import BUNDLED
from sar_edges.outputs.stac import item_path, make_item, without_secrets
from sar_edges.scenes import Scene, open_scene


@dataclass(frozen=True)
class Task:
    """A scene and its outputs. Paths are absolute, as it may run on another machine."""

    name: str  # as the user gave it
    source: str
    targets: Targets
    options: JobOptions
    model: str  # the weights' checksum

    def running(self, **changes: object) -> "Task":
        return replace(self, options=self.options.running(**changes))

    def outcome(self, status: Status, reason: str) -> Outcome:
        return Outcome(without_secrets(self.name), self.targets["edges"], status, reason)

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


def portable(options: JobOptions) -> JobOptions:
    """Options that mean the same in another working folder, or in another install."""
    info, reading = options.info, options.reading
    options = options.running(
        model=info.name if info.path.parent == BUNDLED else info.path.resolve()
    )
    dem, geoid = (path and locate(path) for path in (reading.dem, reading.geoid))
    return replace(options, reading=replace(reading, dem=dem, geoid=geoid))


def run_task(
    task: Task,
    max_pixels: float = float("inf"),
    progress: Progress | None = None,
    detector: Detector | None = None,
) -> Outcome | None:
    """Bring a scene's outputs up to date. None puts it off, as too large or busy in another run."""
    started = time.monotonic()
    try:
        if reason := why_absent(task.source):
            raise UsageError(reason)
        with ExitStack() as stack:
            key = claim_key(task.targets["edges"])
            partials = {
                role: stack.enter_context(scratch_folder(path.parent, key)) / path.name
                for role, path in task.targets.items()
            }
            scene = stack.enter_context(open_scene(task.source, task.options.reading))
            outcome = _update(task, scene, partials, max_pixels, progress, detector)
    except BusyError:
        return None
    except Exception as error:  # no scene, however bad, stops the rest
        outcome = task.failure(error)
    return outcome and replace(outcome, seconds=time.monotonic() - started)


def _update(
    task: Task,
    scene: Scene,
    partials: Targets,
    max_pixels: float,
    progress: Progress | None,
    detector: Detector | None,
) -> Outcome | None:
    options, output, scratch = task.options, task.targets["edges"], partials["edges"].parent
    files = options.files(scene)
    inputs = [fingerprint(path) for path in files]
    wanted = Record(identity(task.source), inputs, task.model, options.choices, {}, {})
    record = read_record(output)
    present = [
        path for path in (item_path(output), *task.targets.values()) if os.path.lexists(path)
    ]
    for path in present:
        protect_inputs(path, files)
        check_writable(path, overwrite=True)
    if _is_current(task, present, record, wanted) and record:
        if item_path(output) not in present:
            publish(_stage_item(task, scene, record, scratch), item_path(output), overwrite=False)
        return task.outcome("skipped", "its input, model and settings are unchanged")
    if scene.window.width * scene.window.height * scene.channels > max_pixels:
        return None

    summary = write_results(scene, options, partials, progress, detector)
    checksums = {role: checksum(path) for role, path in partials.items()}
    record = replace(wanted, checksums=checksums, tags=summary.tags)
    item = _stage_item(task, scene, record, scratch)
    (scratch / "record").write_text(record.dumps(), encoding="ascii")
    # In this order, a kill leaves no output without its record, and no item without its output.
    for path in present:
        remove_sidecars(path)
        path.unlink(missing_ok=True)
    record_path(output).parent.mkdir(exist_ok=True)
    publish(scratch / "record", record_path(output), overwrite=True)
    for role, path in reversed(task.targets.items()):
        publish(partials[role], path, overwrite=False)
    publish(item, item_path(output), overwrite=False)
    return task.outcome("done", str(summary))


def _is_current(task: Task, present: list[Path], record: Record | None, wanted: Record) -> bool:
    """Whether nothing is left to make. Refuses what is in the way and may not be replaced."""
    if not present:
        return False
    output, overwrite = task.targets["edges"], task.options.writing.overwrite
    if belongs_to_another(record, task.source):
        raise OutputError(
            f"{output} was taken by another input meanwhile; run again for a new name"
        )
    objection = _objection(task, present, record, wanted)
    if objection and not overwrite:
        raise OutputError(f"{objection}; pass --overwrite to replace it")
    if objection or record is None:
        return False
    outdated = overwrite and record.tags.get("software") != f"sar-edges {sar_edges.__version__}"
    return not outdated and all(path in present for path in task.targets.values())


def _objection(
    task: Task, present: list[Path], record: Record | None, wanted: Record
) -> str | None:
    """Why a file that is there is not what this task would make."""
    for role, path in task.targets.items():
        if path not in present:
            continue
        if record is None or role not in record.checksums:
            return f"{path} exists, and no batch recorded making it"
        if difference := record.difference(wanted):
            return f"{path} exists, but {difference}"
        if not path.is_file() or checksum(path) != record.checksums[role]:
            return f"{path} exists, but has been changed since it was made"
    return None if record else f"{present[0]} exists, and no batch recorded making it"


def _stage_item(task: Task, scene: Scene, record: Record, scratch: Path) -> Path:
    provenance = {**record.tags, **record.settings, "model_sha256": record.model}
    item = make_item(scene, task.source, task.targets, record.checksums, provenance)
    (scratch / "item").write_text(json.dumps(item), encoding="ascii")
    return scratch / "item"
