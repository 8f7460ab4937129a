"""What a user chooses about regions."""

import math
from dataclasses import dataclass
from numbers import Real

from sar_edges.errors import UsageError


@dataclass(frozen=True)
class RegionOptions:
    """How readily regions join, and which are kept."""

    merge: float = 1.0  # as a multiple of the level that suits the model and the speckle
    min_area: float = 0.0  # in square metres; in pixels if their size is unknown
    below: float | None = None  # in dB
    above: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not (isinstance(value, Real) and math.isfinite(value)):
                raise UsageError(f"--{name.replace('_', '-')} must be a number, not {value!r}")
        if self.merge <= 0:
            raise UsageError(
                f"--merge must be above 0, not {self.merge}; try 0.5 for more regions, 2 for fewer"
            )
        if self.min_area < 0:
            raise UsageError(f"--min-area must be an area of 0 or more, not {self.min_area}")
        if self.below is not None and self.above is not None:
            raise UsageError("give --below or --above, not both")
