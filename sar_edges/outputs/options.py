"""How results are written."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from sar_edges.errors import UsageError


@dataclass(frozen=True)
class WriteOptions:
    """The options of `detect` that concern the output file."""

    overwrite: bool = False
    crs: str | None = None  # reprojects lines, and makes a raster north-up
    min_length: float = 0.0  # of a line, in metres; in pixels if their size is unknown
    creation_options: Iterable[str] = ()  # GDAL's NAME=VALUE

    def __post_init__(self) -> None:
        object.__setattr__(self, "creation_options", tuple(self.creation_options))
        if not 0 <= self.min_length < math.inf:
            raise UsageError(f"--min-length must be a length of 0 or more, not {self.min_length}")
        for option in self.creation_options:
            name, _, value = option.partition("=")
            if not name.strip() or not value.strip():
                raise UsageError(f"--co takes NAME=VALUE, such as COMPRESS=LZW, not {option!r}")

    @property
    def driver_options(self) -> dict[str, str]:
        """The creation options by their upper-case names."""
        pairs = (option.partition("=") for option in self.creation_options)
        return {name.strip().upper(): value.strip() for name, _, value in pairs}
