"""Choosing a writer, and what all writers share."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, TYPE_CHECKING, Protocol

from sar_edges.errors import OutputError, UsageError
from sar_edges.files import atomic_output
from sar_edges.names import printable
from sar_edges.outputs.options import WriteOptions

if TYPE_CHECKING:
    from sar_edges.scenes import Scene
    from sar_edges.strip import Strip

# Each extension's module, which has a function `create(job) -> Encoder` and is imported on use.
KINDS = {
    ".tif": "raster",
    ".tiff": "raster",
    ".gpkg": "geopackage",
    ".geojson": "geojson",
    ".png": "picture",
}
# The options that only some kinds take.
APPLIES_TO = {
    "crs": ("raster", "geopackage", "geojson"),
    "min_length": ("geopackage", "geojson"),
    "creation_options": ("raster",),
}
_SPOOLED_IN_MEMORY = 1 << 22


@dataclass
class Job:
    """What an encoder is to write, and where."""

    path: Path  # in a scratch folder
    scene: Scene
    options: WriteOptions
    tags: dict[str, str]
    resources: ExitStack = field(default_factory=ExitStack)

    def spool(self) -> IO[bytes]:
        """A nameless file on the output's disk, gone when the job ends."""
        return self.resources.enter_context(
            SpooledTemporaryFile(_SPOOLED_IN_MEMORY, dir=str(self.path.parent))
        )


class Encoder(Protocol):
    """Turns strips into one kind of file. It raises OSError if the disk fails."""

    def add(self, strip: Strip) -> None: ...

    def finish(self) -> None: ...


class Writer:
    """Takes a scene's strips from top to bottom."""

    def __init__(self, name: str, encoder: Encoder, needs_amplitude: bool) -> None:
        self.needs_amplitude = needs_amplitude
        self.rows_written = 0
        self._name, self._encoder = name, encoder

    def write(self, strip: Strip) -> None:
        """Add the next strip."""
        if strip.row != self.rows_written:
            raise OutputError(f"{self._name} needs row {self.rows_written} next, not {strip.row}")
        with _reporting(self._name):
            self._encoder.add(strip)
        self.rows_written += strip.height


def output_kind(path: str | Path, options: WriteOptions) -> str:
    """The kind of file that a path asks for. Refuses options that do not apply to it."""
    name, kind = Path(path).name, KINDS.get(Path(path).suffix.lower())
    if kind is None:
        raise UsageError(f"cannot tell what to write to {name}; end it in {', '.join(KINDS)}")
    for option, kinds in APPLIES_TO.items():
        if getattr(options, option) and kind not in kinds:
            flag = "--co" if option == "creation_options" else f"--{option.replace('_', '-')}"
            suffixes = ", ".join(suffix for suffix in KINDS if KINDS[suffix] in kinds)
            raise UsageError(f"{flag} does not apply to {name}, only to {suffixes}")
    if options.crs:
        from sar_edges.outputs.projection import parse_crs

        parse_crs(options.crs)
    return kind


def open_writer(
    path: str | Path,
    scene: Scene,
    options: WriteOptions | None = None,
    tags: Mapping[str, object] | None = None,
) -> AbstractContextManager[Writer]:
    """Write a scene's edges. The file appears when the block ends, if every row was written."""
    options = options or WriteOptions()
    kind = output_kind(path, options)
    create = import_module(f"sar_edges.outputs.{kind}").create
    return _writing(Path(path), create, scene, options, tags, needs_amplitude=kind == "picture")


def open_strength_writer(
    path: str | Path,
    scene: Scene,
    options: WriteOptions | None = None,
    tags: Mapping[str, object] | None = None,
) -> AbstractContextManager[Writer]:
    """Write the unthinned strength as a float32 GeoTIFF, always on the scene's own grid."""
    from sar_edges.outputs.raster import StrengthRaster

    if KINDS.get(Path(path).suffix.lower()) != "raster":
        raise UsageError(f"--strength writes a GeoTIFF; end {Path(path).name} in .tif")
    return _writing(Path(path), StrengthRaster, scene, options or WriteOptions(), tags)


@contextmanager
def _writing(
    path: Path,
    create: Callable[[Job], Encoder],
    scene: Scene,
    options: WriteOptions,
    tags: Mapping[str, object] | None,
    needs_amplitude: bool = False,
) -> Iterator[Writer]:
    with atomic_output(path, overwrite=options.overwrite) as partial:
        job = Job(
            partial, scene, options, {key: printable(str(tag)) for key, tag in (tags or {}).items()}
        )
        try:
            with _reporting(path.name):
                encoder = create(job)
            writer = Writer(path.name, encoder, needs_amplitude)
            yield writer
            if writer.rows_written != scene.window.height:
                rows = f"{writer.rows_written} of {scene.window.height} rows"
                raise OutputError(f"{path.name} is not complete: it was given {rows}")
            with _reporting(path.name):
                encoder.finish()
                job.resources.close()
        finally:
            with suppress(OSError):  # closing flushes, and would only repeat the first error
                job.resources.close()


@contextmanager
def _reporting(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = error.strerror or error
        message = f"cannot write {name}: {reason}; free some disk space or write elsewhere"
        raise OutputError(message) from error
