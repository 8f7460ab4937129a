"""A file in the making: what every kind of output shares."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, TYPE_CHECKING

from sar_edges.errors import OutputError
from sar_edges.files import atomic_output
from sar_edges.names import printable
from sar_edges.outputs.options import WriteOptions
from sar_edges.outputs.workers import Workers

if TYPE_CHECKING:
    from sar_edges.scenes import Scene

_SPOOLED_IN_MEMORY = 1 << 22


@dataclass
class Destination:
    """What an encoder is to write, and where.

    Encoders open `path` themselves and never hand it to GDAL, which gives `!` and `;` a meaning.
    """

    path: Path  # in a scratch folder
    scene: Scene
    options: WriteOptions
    tags: dict[str, str]
    workers: Workers
    resources: ExitStack = field(default_factory=ExitStack)

    def spool(self) -> IO[bytes]:
        """A nameless file on the output's disk, gone when the output is done."""
        return self.resources.enter_context(
            SpooledTemporaryFile(_SPOOLED_IN_MEMORY, dir=str(self.path.parent))
        )

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Turn a failure of the disk into an error that names the output."""
        try:
            yield
        except OSError as error:
            reason = error.strerror or error
            raise OutputError(
                f"cannot write {self.path.name}: {reason}; free some disk space or write elsewhere"
            ) from error


@contextmanager
def open_destination(
    path: str | Path,
    scene: Scene,
    options: WriteOptions,
    tags: Mapping[str, object] | None = None,
    workers: Workers | None = None,
) -> Iterator[Destination]:
    """What is written to the destination becomes `path` if the block ends without an error."""
    texts = {name: printable(str(tag)) for name, tag in (tags or {}).items()}
    with atomic_output(path, overwrite=options.overwrite) as partial:
        destination = Destination(partial, scene, options, texts, workers or Workers())
        try:
            yield destination
            with destination.reporting():
                destination.resources.close()
        finally:
            with suppress(OSError):  # closing flushes, and would only repeat the first error
                destination.resources.close()
