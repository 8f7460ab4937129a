"""One edge map from several polarisations or dates."""

from collections.abc import Iterable

import numpy as np

from sar_edges.detection.thresholds import choose_threshold
from sar_edges.models.metadata import ModelInfo
from sar_edges.speckle import Speckle


def combine(strengths: Iterable[np.ndarray], info: ModelInfo) -> np.ndarray:
    return np.mean(list(strengths), 0)


def combined_threshold(
    info: ModelInfo, speckle: Speckle, false_alarms: float | None, channels: int
) -> float:
    return choose_threshold(info, speckle, false_alarms)
