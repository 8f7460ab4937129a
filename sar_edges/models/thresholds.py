"""The table in a weights file that says which threshold marks a given share of flat speckle."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from sar_edges.models.spec import DEFAULT_ALPHA
from sar_edges.speckle import Speckle, correlation_length

CORRELATION_REACH = 0.45  # past the table's end, on its scale: from about 0.9 to 0.95
BORDER_DEPTHS = (4, 8, 16, 32, 64, 128)  # in pixels from unknown ground
# The knots of `stacks` and `phase`. Their correlation is the same along both axes.
SHIFT_AXES: dict[str, list[Any]] = {
    "looks": [1.0, 4.4, 30.0],
    "row_correlation": [0.0, 0.42, 0.75],
    "channels": [1, 2, 3, 12],
    "rate": [2e-4, 1e-3, 1e-2],
}

# Each axis is interpolated on a scale along which the threshold's logit is nearly straight.
_STRAIGHTENED: dict[str, Callable[[Any], Any]] = {
    "alpha": np.log,
    "looks": np.log,
    "channels": np.log,
    "row_correlation": lambda correlation: np.log(correlation_length(correlation)),
    "column_correlation": lambda correlation: np.log(correlation_length(correlation)),
    "rate": lambda rate: -np.log(-np.log(rate)),
}


@dataclass(frozen=True)
class ThresholdTable:
    """Logits of the high threshold, on a grid of speckle kinds and false-alarm rates.

    `floor` is the least threshold used by default. With many looks, flat speckle alone would
    allow one so low that every ripple of texture became an edge.

    A model is noisier beside unknown ground, be it the scene's border or nodata. `border` holds by
    how much the logit must rise there: over every axis but the rate, then the first BORDER_DEPTHS.

    A model that takes all channels at once has two more tables of what to add to the logit:
    `stacks` over SHIFT_AXES, and `phase`, for complex samples, over their correlation and rate.

    A `Speckle` that is looked up may hold the open grid of `np.ix_`, which gives a grid of answers.
    """

    axes: dict[str, list[float]]
    logits: list[float]  # flattened, with the last axis running fastest
    floor: float
    border: list[float] = field(default_factory=list)
    stacks: list[float] = field(default_factory=list)
    phase: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        with np.errstate(all="ignore"):
            knots, logits = self._grid
        rising = all(len(each) > 1 and (np.diff(each) > 0).all() for each in knots.values())
        complete = knots.keys() >= _STRAIGHTENED.keys() - {"alpha", "channels"}
        finite = (
            rising and complete and np.isfinite(logits).all() and np.isfinite(self._border).all()
        )
        if not (finite and 0 <= self.floor < 1 and self._border.shape[-1] == len(self.depths)):
            raise ValueError("the table of thresholds is malformed")
        if self.stacks and not np.isfinite(self.shift(Speckle(), 1e-3, 2, True)):
            raise ValueError("the table of thresholds for stacks is malformed")

    @cached_property
    def _grid(self) -> tuple[dict[str, list[float]], np.ndarray]:
        axes = dict(self.axes).items()
        knots = {name: _STRAIGHTENED[name](np.array(grid, float)).tolist() for name, grid in axes}
        return knots, np.array(self.logits, float).reshape([len(grid) for _, grid in axes])

    @cached_property
    def _border(self) -> np.ndarray:
        kinds = [len(grid) for name, grid in self.axes.items() if name != "rate"]
        return np.array(self.border, float).reshape(*kinds, len(self.border) // math.prod(kinds))

    @property
    def depths(self) -> tuple[int, ...]:
        """The distances from unknown ground within which `border_rises` apply."""
        return BORDER_DEPTHS[: self._border.shape[-1]]

    def at_scale(self, alpha: float) -> "ThresholdTable":
        """The table for one α, if this one covers several."""
        if "alpha" not in self.axes:
            return self
        axis = list(self.axes).index("alpha")
        logits, border = (
            self._along("alpha", np.moveaxis(values, axis, 0), alpha).ravel().tolist()
            for values in (self._grid[1], self._border)
        )
        axes = {name: grid for name, grid in self.axes.items() if name != "alpha"}
        return ThresholdTable(axes, logits, self.floor, border)

    def threshold(self, speckle: Speckle, rate: float) -> np.ndarray:
        """The threshold at which `rate` of such speckle is marked."""
        return 1 / (1 + np.exp(-self._look_up(self._grid[1], rate=rate, **vars(speckle))))

    def shift(self, speckle: Speckle, rate: float, channels: float, phase: bool) -> np.ndarray:
        """What to add to a threshold's logit for so many independent channels, and their phase."""
        place = _STRAIGHTENED["row_correlation"]
        places = {
            "looks": np.log(speckle.looks),
            "row_correlation": (place(speckle.row_correlation) + place(speckle.column_correlation))
            / 2,
            "channels": np.log(channels),
            "rate": _STRAIGHTENED["rate"](rate),
        }
        weights = [_weights(name, places[name]) for name in SHIFT_AXES]
        shape = [len(knots) for knots in SHIFT_AXES.values()]
        shifts = np.reshape(self.stacks, shape) + phase * np.reshape(self.phase, (shape[1], 1, -1))
        return np.einsum("lcnr,l...,c...,n,r->...", shifts, *weights)

    def border_rises(self, speckle: Speckle) -> np.ndarray:
        """What to add to a threshold's logit within each of `depths`, along the last axis."""
        rises = self._look_up(self._border, **vars(speckle))
        return np.moveaxis(rises, 0, -1).clip(0)

    def _look_up(self, values: np.ndarray, **point: Any) -> np.ndarray:
        point["alpha"] = DEFAULT_ALPHA
        for name in filter(point.__contains__, self.axes):
            if np.ndim(point[name]):
                values = np.stack([self._along(name, values, at) for at in point[name].flat], -1)
            else:
                values = self._along(name, values, point[name])
        return values

    def _along(self, name: str, values: np.ndarray, value: float) -> np.ndarray:
        knots, place = self._grid[0][name], float(_STRAIGHTENED[name](value))
        if name != "rate":
            beyond = CORRELATION_REACH if name.endswith("correlation") else 0
            place = min(max(place, knots[0]), knots[-1] + beyond)
        return _interpolate(knots, values, place)


def _weights(name: str, places: np.ndarray) -> np.ndarray:
    """Each knot's share in a straight interpolation. Only channels go on past the last one."""
    knots = _STRAIGHTENED[name](np.array(SHIFT_AXES[name], float))
    weights = np.array([np.interp(places, knots, each) for each in np.eye(len(knots))])
    if name == "channels":
        weights[-2:] += np.array([-1, 1]) * np.clip((places - knots[-1]) / np.diff(knots)[-1], 0, 1)
    return weights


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
