"""What it takes to rebuild a model. Imports no torch."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

FrontEndName = Literal["ratio", "wide-ratio", "phase-ratio", "gr", "optical"]

DEFAULT_ALPHA = 4.0
# The means of two half-windows differ by at most this log ratio, so that zeros stay finite.
MAX_LOG_RATIO = 9.0
INPUT_RANGE = 4.0  # the joint network's inputs lie within this of 0
ACTIVATION_RANGE = 6.0  # and its activations from 0 to this


@dataclass(frozen=True)
class ModelSpec:
    """An architecture, its front end, its width factor and its own switches.

    The architecture `gr` is the ratio operator alone, with `alpha` as its one option.
    """

    architecture: str
    front_end: FrontEndName = "gr"
    width: float = 1.0
    options: dict[str, Any] = field(default_factory=dict)


def gr_reach(alpha: float) -> int:
    """The depth of GR's half-windows in pixels."""
    return math.ceil(alpha * math.log(10))
