"""One scene to its files: all checks first, then reader, pipeline and writers in one pass."""

import os
import re
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import sar_edges
from sar_edges.detection.settings import Settings
from sar_edges.detection.thresholds import choose_threshold
from sar_edges.errors import OutputError, UsageError
from sar_edges.files import check_writable, clear_leftovers, publish, scratch_folder
from sar_edges.models.metadata import ModelInfo, model_info
from sar_edges.outputs import KINDS, WriteOptions, open_strength_writer, open_writer, output_kind
from sar_edges.scenes import ReadOptions, Scene, Source, is_remote, open_scene
from sar_edges.scenes.paths import base_name
from sar_edges.speckle import Speckle
from sar_edges.strip import INVALID, Strip

if TYPE_CHECKING:
    from sar_edges.detection.plan import Plan

Progress = Callable[[float, float], None]  # done, total
Detector = Callable[..., Generator[Strip, None, None]]  # called as `detect_strips` is
Targets = dict[str, Path]  # "edges" and, if asked for, "strength"

# GDAL and SQLite would apply these, left by a replaced file, to the new one.
_SIDECARS = (".aux.xml", ".ovr", "-wal", "-shm", "-journal")


@dataclass(frozen=True)
class JobOptions:
    """All that a user chooses, but for the paths."""

    settings: Settings
    reading: ReadOptions
    writing: WriteOptions

    @classmethod
    def of(cls, **options: Any) -> "JobOptions":
        """Sort keywords, named as the command's options, and check them against the model."""
        groups = (Settings, ReadOptions, WriteOptions)
        names = [[field.name for field in fields(group)] for group in groups]
        known = [name for group in names for name in group]
        if unknown := [name for name in options if name not in known]:
            raise UsageError(f"no option {unknown[0]!r}; choose from {', '.join(known)}")
        chosen = [{name: options[name] for name in group if name in options} for group in names]
        settings = Settings(**chosen[0])
        info = model_info(settings.model, settings.alpha)
        if settings.threshold is None:
            choose_threshold(info, Speckle(), settings.false_alarms)
        reading = ReadOptions(**{**chosen[1], "optical": info.spec.front_end == "optical"})
        return cls(settings, reading, WriteOptions(**chosen[2]))

    @property
    def info(self) -> ModelInfo:
        return model_info(self.settings.model, self.settings.alpha)

    def running(self, **changes: Any) -> "JobOptions":
        """The same job with other `Settings`, such as `threads` or `device`."""
        return replace(self, settings=replace(self.settings, **changes))

    @cached_property
    def choices(self) -> dict[str, Any]:
        """The options that shape the result and differ from their defaults, as JSON values."""
        ignored = {"model", "device", "threads", "overwrite", "optical"}
        ignored |= {"tile"} if self.info.tile_independent else set()
        chosen = {
            field.name: getattr(group, field.name)
            for group in (self.settings, self.reading, self.writing)
            for field in fields(group)
            if field.name not in ignored and getattr(group, field.name) != field.default
        }
        chosen |= {name: base_name(chosen[name]) for name in ("dem", "geoid") if name in chosen}
        return {name: np.asarray(value).tolist() for name, value in sorted(chosen.items())}

    def files(self, scene: Scene) -> list[str]:
        """Every file that the scene's result depends on, but for the model's."""
        terrain = filter(None, (self.reading.dem, self.reading.geoid))
        return list(dict.fromkeys([*scene.files, *terrain]))


@dataclass(frozen=True)
class Summary:
    """How a scene was read, and what was found in it."""

    tags: dict[str, str]
    shape: tuple[int, int]
    edge_pixels: int
    valid_pixels: int

    def __str__(self) -> str:
        found = f"{self.edge_pixels:,} edge pixels" if self.valid_pixels else "no valid pixel"
        return (
            f"{self.tags['read_as']}; {found} in {self.shape[1]} × {self.shape[0]} "
            f"by {self.tags['model']} at threshold {self.tags['threshold']}"
        )


def detect_to_file(
    source: Source,
    output: str | Path,
    options: JobOptions,
    *,
    strength: str | Path | None = None,
    progress: Progress | None = None,
    detector: Detector | None = None,
) -> Summary:
    """Write a scene's edges, and its strength if asked. Neither appears until both are complete."""
    targets = {"edges": local_path(output)}
    output_kind(output, options.writing)
    if strength is not None:
        targets["strength"] = local_path(strength)
        if KINDS.get(targets["strength"].suffix.lower()) != "raster":
            raise UsageError(f"--strength writes a GeoTIFF; end {strength} in .tif")
        if os.path.realpath(strength) == os.path.realpath(output):
            raise UsageError(f"--strength and --output are both {output}; give each its own name")
    overwrite = options.writing.overwrite
    with open_scene(source, options.reading) as scene, ExitStack() as stack:
        for path in targets.values():
            protect_inputs(path, options.files(scene))
            check_writable(path, overwrite=overwrite)
            clear_leftovers(path.parent)
        partials = {
            role: stack.enter_context(scratch_folder(path.parent)) / path.name
            for role, path in targets.items()
        }
        summary = write_results(scene, options, partials, progress, detector)
        for role, path in reversed(targets.items()):
            if overwrite and path.exists():
                remove_sidecars(path)
            publish(partials[role], path, overwrite=overwrite)
    return summary


def write_results(
    scene: Scene,
    options: JobOptions,
    targets: Targets,
    progress: Progress | None = None,
    detector: Detector | None = None,
) -> Summary:
    """Run the pipeline over an open scene, into files that the caller will publish."""
    # Deferred, as a batch's parent process needs no compiled kernels.
    from sar_edges.detection.pipeline import detect_strips
    from sar_edges.detection.plan import make_plan

    plan = make_plan(scene, options.settings)
    tags = _tags(scene, options, plan)
    marked = invalid = 0
    with ExitStack() as stack:
        openers = {"edges": open_writer, "strength": open_strength_writer}
        writers = [
            stack.enter_context(openers[role](path, scene, options.writing, tags))
            for role, path in targets.items()
        ]
        strips = (detector or detect_strips)(
            scene,
            options.settings,
            plan=plan,
            strength="strength" in targets,
            amplitude=writers[0].needs_amplitude,
        )
        for strip in stack.enter_context(closing(strips)):
            for writer in writers:
                writer.write(strip)
            marked += int(np.count_nonzero(strip.edges))
            invalid += int(np.count_nonzero(strip.edges == INVALID))
            if progress:
                progress(strip.row + strip.height, scene.window.height)
    height, width = scene.window.shape
    return Summary(tags, (height, width), marked - invalid, height * width - invalid)


def local_path(output: str | Path) -> Path:
    """An output's path. Renaming into place needs a file system."""
    if re.match(r"/vsi|\w\w+://", os.fspath(output)) and is_remote(output):
        raise UsageError(
            f"outputs go to a local or mounted disk, not to {output}; upload them after"
        )
    return Path(os.path.expanduser(output))


def protect_inputs(output: Path, inputs: Iterable[str]) -> None:
    """Refuse an output that is an input under any name, or one of a product's own files."""
    if not output.exists():
        return
    for path in inputs:
        if os.path.exists(path) and output.samefile(path):
            raise OutputError(f"{output} is an input, and is never replaced; write elsewhere")
    real = output.resolve()
    for manifest in (folder / "manifest.safe" for folder in real.parents[:3]):
        if manifest.is_file() and os.fsencode(f'/{real.name}"') in manifest.read_bytes():
            raise OutputError(f"{output} is part of {manifest.parent.name}; write elsewhere")


def remove_sidecars(output: Path) -> None:
    """Remove what describes an output that is about to be replaced."""
    for sidecar in filter(os.path.isfile, (f"{output}{suffix}" for suffix in _SIDECARS)):
        os.unlink(sidecar)


def _tags(scene: Scene, options: JobOptions, plan: "Plan") -> dict[str, str]:
    thresholds = dict.fromkeys(f"{zone.threshold:.4g}" for zone in plan.zones)
    tags = {
        "software": f"sar-edges {sar_edges.__version__}",
        "source": base_name(scene.name),
        "read_as": scene.summary,
        "model": plan.info.name,
        **options.choices,
        "threshold": ", ".join(thresholds),
    }
    texts = {
        name: " ".join(map(str, tag)) if isinstance(tag, list) else str(tag)
        for name, tag in tags.items()
    }
    # A file's name need not be valid text.
    return {name: text.encode(errors="replace").decode() for name, text in texts.items()}
