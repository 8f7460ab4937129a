"""Writing a scene's strips to files, whose extensions pick their kinds."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from sar_edges.errors import OutputError, UsageError
from sar_edges.outputs.destination import Destination, open_destination
from sar_edges.outputs.options import WriteOptions
from sar_edges.outputs.workers import Workers
from sar_edges.strip import Strip

if TYPE_CHECKING:
    from sar_edges.scenes import Scene

KINDS = {
    ".tif": "raster",
    ".tiff": "raster",
    ".gpkg": "geopackage",
    ".geojson": "geojson",
    ".png": "picture",
}
# The options that only some kinds take.
APPLIES_TO = {"crs": ("raster", "geopackage", "geojson"), "creation_options": ("raster",)}

Tags = Mapping[str, object]


class Encoder(Protocol):
    """Turns strips into files."""

    needs_amplitude: bool
    found: dict[str, int]

    def add(self, strip: Strip) -> None: ...

    def finish(self) -> None: ...


class Writer:
    """Takes a scene's strips from top to bottom."""

    def __init__(self, name: str, encoder: Encoder) -> None:
        self.needs_amplitude = encoder.needs_amplitude
        self.rows_written = 0
        self._name, self._encoder = name, encoder

    @property
    def found(self) -> dict[str, int]:
        """When all is written: the number of `edge_pixels`, and of `lines` if any were traced."""
        return self._encoder.found

    def write(self, strip: Strip) -> None:
        """Add the next strip. Its arrays may be read later, and must not be changed."""
        if strip.row != self.rows_written:
            raise OutputError(f"{self._name} needs row {self.rows_written} next, not {strip.row}")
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
    path: str | Path, scene: Scene, options: WriteOptions | None = None, tags: Tags | None = None
) -> AbstractContextManager[Writer]:
    """Write a scene's edges. The file appears when the block ends, if every row was written."""
    return open_writers([(path, options or WriteOptions(), tags)], scene)


def open_writers(
    outputs: Sequence[tuple[str | Path, WriteOptions, Tags | None]],
    scene: Scene,
    threads: int | None = None,
) -> AbstractContextManager[Writer]:
    """Write a scene's edges to several files, each with its options and tags, tracing only once."""
    from sar_edges.outputs.edge_files import EdgeFiles

    kinds = [output_kind(path, options) for path, options, _ in outputs]
    if len({(options.min_length, options.min_contrast) for _, options, _ in outputs}) != 1:
        raise UsageError("outputs that are written together need one min_length and min_contrast")
    return _writing(outputs, scene, threads, lambda destinations: EdgeFiles(destinations, kinds))


def open_strength_writer(
    path: str | Path,
    scene: Scene,
    options: WriteOptions | None = None,
    tags: Tags | None = None,
    threads: int | None = None,
) -> AbstractContextManager[Writer]:
    """Write the unthinned strength as a float32 GeoTIFF, always on the scene's own grid."""
    from sar_edges.outputs.raster import StrengthRaster

    if KINDS.get(Path(path).suffix.lower()) != "raster":
        raise UsageError(f"--strength writes a GeoTIFF; end {Path(path).name} in .tif")
    outputs = [(path, options or WriteOptions(), tags)]
    return _writing(outputs, scene, threads, lambda destinations: StrengthRaster(*destinations))


@contextmanager
def open_destinations(
    outputs: Sequence[tuple[str | Path, WriteOptions, Tags | None]],
    scene: Scene,
    threads: int | None,
) -> Iterator[list[Destination]]:
    """A destination for each output. They share their workers."""
    with ExitStack() as stack:
        workers = Workers.for_scene(scene.window.shape, threads)
        destinations = [
            stack.enter_context(open_destination(path, scene, options, tags, workers))
            for path, options, tags in outputs
        ]
        stack.enter_context(closing(workers))  # they stop before their files are closed
        yield destinations


@contextmanager
def _writing(
    outputs: Sequence[tuple[str | Path, WriteOptions, Tags | None]],
    scene: Scene,
    threads: int | None,
    create: Callable[[list[Destination]], Encoder],
) -> Iterator[Writer]:
    with open_destinations(outputs, scene, threads) as destinations:
        name, encoder = destinations[0].path.name, create(destinations)
        yield (writer := Writer(name, encoder))
        if writer.rows_written != scene.window.height:
            rows = f"{writer.rows_written} of {scene.window.height} rows"
            raise OutputError(f"{name} is not complete: it was given {rows}")
        encoder.finish()
