"""Thresholds that mark a known share of flat speckle."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from sar_edges.errors import ModelError, UsageError
from sar_edges.models.spec import DEFAULT_ALPHA
from sar_edges.speckle import Speckle, correlation_length

if TYPE_CHECKING:
    from sar_edges.models.metadata import ModelInfo

# The default promises at most 1e-4, and a table's rate can be out by a factor of three or so.
DEFAULT_FALSE_ALARMS = 2.5e-5
FALSE_ALARM_RANGE = (1e-8, 0.05)
OPTICAL_THRESHOLD = 0.5
SATURATED = 0.9999  # a model this sure of flat speckle has no strength left for an edge
CORRELATION_REACH = 0.45  # past the table's end, on its scale: from about 0.9 to 0.95
BORDER_DEPTHS = (4, 8, 16, 32, 64, 128)  # in pixels from the scene's border

# Each axis is interpolated on a scale along which the threshold's logit is nearly straight.
_STRAIGHTENED: dict[str, Callable[[Any], Any]] = {
    "alpha": np.log,
    "looks": np.log,
    "row_correlation": lambda correlation: np.log(correlation_length(correlation)),
    "column_correlation": lambda correlation: np.log(correlation_length(correlation)),
    "rate": lambda rate: -np.log(-np.log(rate)),
}


@dataclass(frozen=True)
class ThresholdTable:
    """Logits of the high threshold, on a grid of speckle kinds and false-alarm rates.

    `floor` is the least threshold used by default. With many looks, flat speckle alone would
    allow one so low that every ripple of texture became an edge.

    A network responds to its own padding, so flat speckle is stronger along a scene's border.
    `border` holds by how much the logit must rise there, for each kind and the first BORDER_DEPTHS.
    """

    axes: dict[str, list[float]]
    logits: list[float]  # flattened, with the last axis running fastest
    floor: float
    border: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        with np.errstate(all="ignore"):
            knots, logits = self._grid
        rising = all(len(each) > 1 and (np.diff(each) > 0).all() for each in knots.values())
        complete = knots.keys() >= _STRAIGHTENED.keys() - {"alpha"}
        finite = (
            rising and complete and np.isfinite(logits).all() and np.isfinite(self._border).all()
        )
        if not (finite and 0 <= self.floor < 1):
            raise ValueError("the table of thresholds is malformed")

    @cached_property
    def _grid(self) -> tuple[dict[str, list[float]], np.ndarray]:
        axes = dict(self.axes).items()
        knots = {name: _STRAIGHTENED[name](np.array(grid, float)).tolist() for name, grid in axes}
        return knots, np.array(self.logits, float).reshape([len(grid) for _, grid in axes])

    @cached_property
    def _border(self) -> np.ndarray:
        kinds = [len(self.axes[name]) for name in vars(Speckle())]
        return np.array(self.border, float).reshape(*kinds, len(self.border) // math.prod(kinds))

    def threshold(self, speckle: Speckle, rate: float, alpha: float = DEFAULT_ALPHA) -> float:
        """The threshold at which `rate` of such speckle is marked."""
        axes, logits = self._grid
        point = {"alpha": alpha, "rate": rate, **vars(speckle)}
        return float(1 / (1 + np.exp(-self._look_up(logits, {name: point[name] for name in axes}))))

    def border_rises(self, speckle: Speckle) -> np.ndarray:
        """What to add to a threshold's logit within each of the first BORDER_DEPTHS."""
        return self._look_up(self._border, vars(speckle))

    def _look_up(self, values: np.ndarray, point: dict[str, float]) -> np.ndarray:
        for name, value in point.items():
            knots, place = self._grid[0][name], float(_STRAIGHTENED[name](value))
            if name != "rate":
                beyond = CORRELATION_REACH if name.endswith("correlation") else 0
                place = min(max(place, knots[0]), knots[-1] + beyond)
            values = _interpolate(knots, values, place)
        return values


def _interpolate(knots: list[float], values: np.ndarray, place: float) -> np.ndarray:
    """A monotone cubic along the first axis, and a straight line beyond its ends.

    A network trained on one kind of speckle saturates on others, which a chord would cut across.
    SciPy's PCHIP would take longer to import than a chip takes to detect.
    """
    upper = bisect_left(knots, place, 1, len(knots) - 1)

    def chord(end: int) -> np.ndarray:
        end = min(max(end, 1), len(knots) - 1)
        return (values[end] - values[end - 1]) / (knots[end] - knots[end - 1])

    step, slope = place - knots[upper - 1], chord(upper)
    share = step / (knots[upper] - knots[upper - 1])
    if 0 < share < 1:
        start, end = (
            2 * np.maximum(slope * other, 0) / np.where(slope * other > 0, slope + other, 1) - slope
            for other in (chord(upper - 1), chord(upper + 1))
        )
        slope = slope + (1 - share) * ((1 - share) * start - share * end)
    return values[upper - 1] + step * slope


def choose_threshold(
    info: "ModelInfo", speckle: Speckle, false_alarms: float | None = None
) -> float:
    """The high threshold for a model on a scene with this speckle."""
    least, most = FALSE_ALARM_RANGE
    if false_alarms is not None and not least <= false_alarms <= most:
        raise UsageError(f"--false-alarms must lie between {least:g} and {most:g}")
    if info.spec.front_end == "optical":
        if false_alarms is not None:
            raise UsageError(f"{info.name} is optical and knows no speckle; use --threshold")
        return OPTICAL_THRESHOLD
    if info.thresholds is None:
        raise ModelError(
            f"{info.name} is not calibrated; run `sar-edges calibrate` on it, or pass --threshold"
        )
    alpha = info.spec.options.get("alpha", DEFAULT_ALPHA)
    threshold = info.thresholds.threshold(speckle, false_alarms or DEFAULT_FALSE_ALARMS, alpha)
    if threshold > SATURATED and info.thresholds.threshold(speckle, 1e-3, alpha) > SATURATED:
        raise ModelError(
            f"{info.name} takes flat speckle of {speckle.looks:.0f} looks like this scene's for "
            "edges; use --model compact, or pass --threshold"
        )
    return threshold if false_alarms else max(threshold, info.thresholds.floor)


def raise_odds(threshold: float | np.ndarray, factor: float | np.ndarray) -> np.ndarray:
    """The thresholds whose odds are `factor` times as high."""
    return np.divide(threshold, threshold + (1 - threshold) / factor)


def border_thresholds(
    info: "ModelInfo", speckle: Speckle, false_alarms: float | None, threshold: float
) -> dict[int, float]:
    """The thresholds above a scene's own that its border needs, by the depth that each reaches."""
    table = info.thresholds
    if table is None or not table.border:
        return {}
    # Where the floor decides, it may be high enough for the border too.
    needed = min(threshold, table.threshold(speckle, false_alarms or DEFAULT_FALSE_ALARMS))
    rises = table.border_rises(speckle)
    raised = raise_odds(needed, np.exp(rises))
    return {
        depth: float(high)
        for depth, high, rise in zip(BORDER_DEPTHS, raised, rises, strict=False)
        if rise > 0 and high > threshold
    }
