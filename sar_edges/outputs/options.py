"""How results are written."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from sar_edges.errors import UsageError
from sar_edges.outputs.creation import TiffFormat


@dataclass(frozen=True)
class WriteOptions:
    """The options of `detect` that concern the output file."""

    overwrite: bool = False
    crs: str | None = None  # reprojects lines, and makes a raster north-up
    min_length: float = 0.0  # of a line, in metres; in pixels if their size is unknown
    creation_options: Iterable[str] = ()  # GDAL's NAME=VALUE
    min_contrast: float = 0.0  # between the sides of a line, in dB

    def __post_init__(self) -> None:
        object.__setattr__(self, "creation_options", tuple(self.creation_options))
        if not 0 <= self.min_length < math.inf:
            raise UsageError(f"--min-length must be a length of 0 or more, not {self.min_length}")
        if not 0 <= self.min_contrast < math.inf:
            raise UsageError(f"--min-contrast must be 0 dB or more, not {self.min_contrast}")
        TiffFormat.parse(self.creation_options)

    @property
    def drops_lines(self) -> bool:
        return bool(self.min_length or self.min_contrast)
