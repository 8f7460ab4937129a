"""One scene to its files: all checks first, then reader, pipeline and writers in one pass."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, get_type_hints

import numpy as np

import sar_edges
from sar_edges.detection.settings import Settings
from sar_edges.detection.thresholds import choose_threshold
from sar_edges.errors import UsageError
from sar_edges.files import local_path, publishing
from sar_edges.models.metadata import ModelInfo, model_info
from sar_edges.outputs import KINDS, WriteOptions, open_strength_writer, open_writers, output_kind
from sar_edges.outputs.writer import APPLIES_TO
from sar_edges.scenes import ReadOptions, Scene, Source, open_scene
from sar_edges.scenes.paths import base_name
from sar_edges.speckle import Speckle
from sar_edges.strip import Strip

if TYPE_CHECKING:
    from sar_edges.detection.plan import Plan

Progress = Callable[[float, float], None]  # done, total
StripSource = Callable[..., Generator[Strip, None, None]]  # called as `detect_strips` is
Strips = Callable[..., Iterator[Strip]]  # takes the planes that are wanted, as `strength=True`
Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


class Output(NamedTuple):
    """A file to write, with the options and tags that apply to its kind."""

    path: Path
    options: WriteOptions
    tags: dict[str, str]


@dataclass(frozen=True)
class JobOptions:
    """All that a user chooses, but for the paths.

    The product is edges. A subclass makes another: it adds its own group of options as a field,
    and overrides `write`.
    """

    settings: Settings
    reading: ReadOptions
    writing: WriteOptions

    product: ClassVar[str] = "edges"
    refused: ClassVar[tuple[str, ...]] = ()  # shared options that mean nothing for the product

    @classmethod
    def of(cls, **options: Any) -> Self:
        """Sort keywords, named as the command's options, and check them against the model."""
        types = get_type_hints(cls)
        groups = {group.name: types[group.name] for group in fields(cls)}
        home = {field.name: name for name, group in groups.items() for field in fields(group)}
        known = [name for name in home if name not in ("optical", *cls.refused)]
        chosen: dict[str, dict[str, Any]] = {name: {} for name in groups}
        for name, value in options.items():
            if name not in known:
                raise UsageError(f"no option {name!r}; choose from {', '.join(known)}")
            if value is not None:
                chosen[home[name]][name] = value
        job = cls(**{name: group(**chosen[name]) for name, group in groups.items()})
        info = job.info
        if job.settings.threshold is None:
            choose_threshold(info, Speckle(), job.settings.false_alarms)
        return replace(job, reading=replace(job.reading, optical=info.is_optical))

    @property
    def info(self) -> ModelInfo:
        return model_info(self.settings.model, self.settings.alpha)

    def running(self, **changes: Any) -> Self:
        """The same job with other `Settings`, such as `threads` or `device`."""
        return replace(self, settings=replace(self.settings, **changes))

    def for_output(self, path: Path) -> Self:
        """The same job without the options that do not apply to this kind of file."""
        kind, defaults = KINDS.get(path.suffix.lower()), WriteOptions()
        idle = {
            name: getattr(defaults, name) for name in APPLIES_TO if kind not in APPLIES_TO[name]
        }
        return replace(self, writing=replace(self.writing, **idle))

    def check_outputs(self, paths: Sequence[Path]) -> None:
        """Refuse an unknown kind of file, and an option that applies to none of the outputs."""
        if not paths:
            raise UsageError("no output is named; give at least one")
        applied = [self.for_output(path).writing for path in paths]
        for path, options in zip(paths, applied, strict=True):
            output_kind(path, options)
        for name, given in vars(self.writing).items():
            if all(getattr(options, name) != given for options in applied):
                output_kind(paths[0], replace(applied[0], **{name: given}))

    @cached_property
    def choices(self) -> dict[str, Any]:
        """The options that shape the result and differ from their defaults, as JSON values."""
        ignored = {"model", "device", "threads", "overwrite", "optical"}
        ignored |= {"tile"} if self.info.tile_independent else set()
        chosen = {
            field.name: getattr(group, field.name)
            for group in (getattr(self, each.name) for each in fields(self))
            for field in fields(group)
            if field.name not in ignored and getattr(group, field.name) != field.default
        }
        chosen |= {name: base_name(chosen[name]) for name in ("dem", "geoid") if name in chosen}
        chosen |= {"product": self.product} if self.product != JobOptions.product else {}
        return {name: np.asarray(value).tolist() for name, value in sorted(chosen.items())}

    def files(self, scene: Scene) -> list[str]:
        """Every file that the scene's result depends on, but for the model's."""
        terrain = filter(None, (self.reading.dem, self.reading.geoid))
        return list(dict.fromkeys([*scene.files, *terrain]))

    def tags(self, scene: Scene, plan: "Plan") -> dict[str, str]:
        """What an output says of how it was made."""
        tags = {
            "software": f"sar-edges {sar_edges.__version__}",
            "source": base_name(scene.name),
            "read_as": scene.summary,
            "model": plan.info.name,
            **self.choices,
        }
        if "threshold" not in self.refused:
            thresholds = dict.fromkeys(f"{zone.threshold:.4g}" for zone in plan.zones)
            tags["threshold"] = ", ".join(thresholds)
        texts = {
            name: " ".join(map(str, tag)) if isinstance(tag, list) else str(tag)
            for name, tag in tags.items()
        }
        # A file's name need not be valid text.
        return {name: text.encode(errors="replace").decode() for name, text in texts.items()}

    def output(self, path: Path, scene: Scene, plan: "Plan") -> Output:
        job = self.for_output(path)
        return Output(path, job.writing, job.tags(scene, plan))

    def write(
        self, scene: Scene, plan: "Plan", strips: Strips, outputs: Sequence[Output]
    ) -> dict[str, int]:
        """Write every output from one pass over the strips, and count what was found."""
        with open_writers(outputs, scene, self.settings.threads) as writer:
            for strip in strips(amplitude=writer.needs_amplitude):
                writer.write(strip)
        return writer.found


@dataclass(frozen=True)
class Summary:
    """How a scene was read, and what was found in it."""

    tags: dict[str, str]
    shape: tuple[int, int]
    valid_pixels: int
    found: dict[str, int]  # counts by plural name, such as "edge_pixels"

    def __str__(self) -> str:
        counts = (
            f"{count:,} {name.replace('_', ' ').removesuffix('s' * (count == 1))}"
            for name, count in self.found.items()
        )
        found = " and ".join(counts) if self.valid_pixels else "no valid pixel"
        threshold = f" at threshold {self.tags['threshold']}" if "threshold" in self.tags else ""
        return (
            f"{self.tags['read_as']}; {found} in {self.shape[1]} × {self.shape[0]} "
            f"by {self.tags['model']}{threshold}"
        )


def detect_to_file(
    source: Source,
    output: Paths,
    options: JobOptions,
    *,
    strength: str | Path | None = None,
    progress: Progress | None = None,
    strip_source: StripSource | None = None,
) -> Summary:
    """Write a scene's outputs, and its strength if asked. None appears until all are complete."""
    paths = output_paths(output, strength, options)
    with (
        open_scene(source, options.reading, options.settings.threads) as scene,
        publishing(paths, options.files(scene), overwrite=options.writing.overwrite) as partials,
    ):
        return write_results(scene, options, partials, progress, strip_source)


def output_paths(output: Paths, strength: str | Path | None, job: JobOptions) -> dict[Path, str]:
    """Check the names that a user gave. Each path's role is the job's product, or "strength"."""
    paths = list(map(local_path, as_list(output)))
    job.check_outputs(paths)
    roles = dict.fromkeys(paths, job.product)
    if strength is not None:
        paths.append(local_path(strength))
        roles[paths[-1]] = "strength"
        if KINDS.get(paths[-1].suffix.lower()) != "raster":
            raise UsageError(f"--strength writes a GeoTIFF; end {strength} in .tif")
    places = list(map(os.path.realpath, paths))
    for path, place in zip(paths, places, strict=True):
        if places.count(place) > 1:
            raise UsageError(f"two outputs are both {path}; give each its own name")
    return roles


def as_list(paths: Paths) -> list[str | os.PathLike[str]]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def write_results(
    scene: Scene,
    job: JobOptions,
    paths: Mapping[Path, str],
    progress: Progress | None = None,
    strip_source: StripSource | None = None,
    plan: "Plan | None" = None,
) -> Summary:
    """Run the pipeline over a scene, into files that the caller will publish."""
    # Deferred, as a batch's parent process needs no compiled kernels.
    from sar_edges.detection.pipeline import detect_strips
    from sar_edges.detection.plan import make_plan

    plan = plan or make_plan(scene, job.settings)
    outputs = [job.output(path, scene, plan) for path in paths if paths[path] == job.product]
    valid = 0
    with ExitStack() as stack:
        strength_writers = [
            stack.enter_context(
                open_strength_writer(path, scene, options, tags, job.settings.threads)
            )
            for path, options, tags in (
                job.output(path, scene, plan) for path in paths if paths[path] == "strength"
            )
        ]

        def strips(**planes: Any) -> Iterator[Strip]:
            nonlocal valid
            planes |= {"strength": True} if strength_writers else {}
            source = (strip_source or detect_strips)(scene, job.settings, plan=plan, **planes)
            for strip in stack.enter_context(closing(source)):
                for writer in strength_writers:
                    writer.write(strip)
                valid += int(np.count_nonzero(strip.valid))
                yield strip
                if progress:
                    progress(strip.row + strip.height, scene.window.height)

        found = job.write(scene, plan, strips, outputs)
    return Summary(job.tags(scene, plan), scene.window.shape, valid, found)
