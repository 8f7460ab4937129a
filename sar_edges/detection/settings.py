"""What a user chooses about detection."""

import re
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from sar_edges.errors import UsageError
from sar_edges.models.metadata import DEFAULT_MODEL

MIN_TILE = 16


@dataclass(frozen=True)
class Settings:
    """The model and its threshold, and how the work is cut up and where it runs."""

    model: Any = DEFAULT_MODEL  # a bundled model's name, a weights file, or a loaded model
    alpha: float | None = None  # GR's scale
    false_alarms: float | None = None  # the share of flat speckle that may be marked
    threshold: float | None = None  # the high threshold itself, in place of `false_alarms`
    tile: int | None = None  # the greatest side of a tile, without its margin
    device: str = "auto"
    threads: int | None = None  # by default, one per core
    precision: str = "auto"  # "float32" turns off the faster arithmetic in 8 or 16 bits

    def __post_init__(self) -> None:
        if self.false_alarms is not None and self.threshold is not None:
            raise UsageError("give --false-alarms or --threshold, not both")
        if self.false_alarms is not None and not 0 < self.false_alarms < 1:
            raise UsageError(
                f"--false-alarms is a share between 0 and 1, such as 1e-4, not {self.false_alarms}"
            )
        if self.threshold is not None and not 0 < self.threshold <= 1:
            raise UsageError(f"--threshold must be above 0 and at most 1, not {self.threshold}")
        for name, value, least in (("tile", self.tile, MIN_TILE), ("threads", self.threads, 1)):
            if value is not None and not (isinstance(value, Integral) and value >= least):
                raise UsageError(f"--{name} must be a whole number from {least} up, not {value}")
        if self.precision not in ("auto", "float32"):
            raise UsageError(f"--precision must be auto or float32, not {self.precision!r}")
        object.__setattr__(self, "device", str(self.device).lower())
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", self.device):
            raise UsageError(f"--device must be auto, cpu, cuda or cuda:N, not {self.device!r}")
