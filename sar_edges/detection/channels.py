"""One edge map from several polarisations or dates.

The model runs on each channel alone, and the strengths are averaged. Averaging the images would
cancel an edge that is bright to dark in one channel and dark to bright in another, and would let
the channel with the highest gain decide.
"""

from collections.abc import Iterable
from statistics import NormalDist
from typing import TYPE_CHECKING

import numpy as np

from sar_edges.detection.thresholds import DEFAULT_FALSE_ALARMS, choose_threshold
from sar_edges.models.metadata import ModelInfo
from sar_edges.models.spec import DEFAULT_ALPHA
from sar_edges.speckle import Speckle
from sar_edges.window import Window

if TYPE_CHECKING:
    from sar_edges.scenes import Scene

LEAST_FLOOR_SHARE = 0.6  # texture is the same on every date, so no number of them averages it out
SAMPLE_SHAPE = (64, 2048)
_LAG = 3  # between the pixels that are compared: beyond most of the speckle's correlation


def combine(strengths: Iterable[np.ndarray], info: ModelInfo) -> np.ndarray:
    """The mean of a network's odds, or the root mean square of GR, as a strength."""
    power = 2 if info.spec.architecture == "gr" else 1
    total, count = np.zeros((), np.float32), 0
    for strength in strengths:
        total, count = total + (strength / np.maximum(1 - strength, 1e-6)) ** power, count + 1
    odds = (total / count) ** (1 / power)
    return odds / (1 + odds)


def combined_threshold(
    info: ModelInfo, speckle: Speckle, false_alarms: float | None, channels: float
) -> float:
    """The high threshold for the combination of so many independent channels.

    On flat speckle GR² is exponential, so its mean over channels is a gamma variable, whose tail
    says how far the threshold may fall. A network's odds have a heavier tail, which averaging
    shortens by more, so the same fall keeps it within the rate.
    """
    single, table = choose_threshold(info, speckle, false_alarms), info.thresholds
    if channels <= 1 or table is None:
        return single
    rate = false_alarms or DEFAULT_FALSE_ALARMS
    alpha = info.spec.options.get("alpha", DEFAULT_ALPHA)
    fall = _gamma_quantile(channels, rate) / _gamma_quantile(1, rate)
    alone = table.threshold(speckle, rate, alpha)
    odds = alone / (1 - alone) * fall**0.5
    # Nor may it pass what one channel's table gives for the same place in that tail.
    tabulated = table.threshold(speckle, rate**fall, alpha)
    # The floor gives way a little, for edges that only some of the channels show.
    floor = 0 if false_alarms else table.floor * max(fall, LEAST_FLOOR_SHARE)
    return max(odds / (1 + odds), tabulated, floor)


def _gamma_quantile(count: float, rate: float) -> float:
    """What the mean of `count` unit exponentials exceeds at `rate`, by Wilson and Hilferty."""
    return (1 - 1 / (9 * count) - NormalDist().inv_cdf(rate) / (3 * count**0.5)) ** 3


def independent_channels(scene: "Scene") -> float:
    """How many channels with independent speckle the scene's are worth: fewer if coherent."""
    if scene.channels == 1 or scene.speckle_zones:  # a product's co- and cross-polarisation
        return scene.channels
    col, row, width, height = scene.window
    rows, columns = min(height, SAMPLE_SHAPE[0]), min(width, SAMPLE_SHAPE[1])
    middle = Window(col + (width - columns) // 2, row + (height - rows) // 2, columns, rows)
    amplitude, valid = scene.read(middle)
    known = valid[:, _LAG:] & valid[:, :-_LAG]
    first, second = amplitude[..., _LAG:][:, known], amplitude[..., :-_LAG][:, known]
    contrasts = (first - second) / np.maximum(first + second, 1e-30)
    together = np.square(contrasts.sum(0)).sum()
    if not together:
        return 1
    return float(np.clip(scene.channels * np.square(contrasts).sum() / together, 1, scene.channels))
