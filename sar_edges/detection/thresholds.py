"""Thresholds that mark a known share of flat speckle."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from sar_edges.errors import ModelError, UsageError
from sar_edges.speckle import Speckle

if TYPE_CHECKING:
    from sar_edges.models.metadata import ModelInfo

# The default promises at most 1e-4, and a tabulated rate is right within a factor of two.
DEFAULT_FALSE_ALARMS = 4e-5
FALSE_ALARM_RANGE = (1e-8, 0.05)
OPTICAL_THRESHOLD = 0.5

# Each axis is interpolated on a scale along which the threshold's logit is nearly straight.
_STRAIGHTENED = {
    "alpha": np.log,
    "looks": np.log,
    "row_correlation": lambda correlation: -np.log1p(-correlation),
    "column_correlation": lambda correlation: -np.log1p(-correlation),
    "rate": lambda rate: -np.log(-np.log(rate)),
}


@dataclass(frozen=True)
class ThresholdTable:
    """Logits of the high threshold, on a grid of speckle kinds and false-alarm rates.

    `floor` is the least threshold used by default. With many looks, flat speckle alone would
    allow one so low that every ripple of texture became an edge.
    """

    axes: dict[str, list[float]]
    logits: list[float]  # flattened, with the last axis running fastest
    floor: float

    def __post_init__(self) -> None:
        grids = [_straighten(name, grid) for name, grid in dict(self.axes).items()]
        logits = np.array(self.logits, float).reshape([len(grid) for grid in grids])
        rising = all(len(grid) > 1 and (np.diff(grid) > 0).all() for grid in grids)
        if not (rising and np.isfinite(logits).all() and 0 <= self.floor < 1):
            raise ValueError("the table of thresholds is malformed")

    def threshold(self, speckle: Speckle, rate: float, alpha: float | None = None) -> float:
        """The threshold at which `rate` of such speckle is marked."""
        point = {"alpha": alpha, "rate": rate, **vars(speckle)}
        logits = np.reshape(self.logits, [len(grid) for grid in self.axes.values()])
        for name, grid in self.axes.items():
            value = point[name] if name == "rate" else np.clip(point[name], grid[0], grid[-1])
            knots, place = _straighten(name, grid), _straighten(name, value)
            upper = int(np.clip(np.searchsorted(knots, place), 1, len(knots) - 1))
            share = (place - knots[upper - 1]) / (knots[upper] - knots[upper - 1])
            logits = logits[upper - 1] * (1 - share) + logits[upper] * share
        return float(1 / (1 + np.exp(-logits)))


def _straighten(axis: str, values: object) -> np.ndarray:
    with np.errstate(all="ignore"):
        return _STRAIGHTENED[axis](np.asarray(values, float))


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
    alpha = info.spec.options.get("alpha")
    if false_alarms is not None:
        return info.thresholds.threshold(speckle, false_alarms, alpha)
    return max(
        info.thresholds.threshold(speckle, DEFAULT_FALSE_ALARMS, alpha), info.thresholds.floor
    )
