"""What is decided about a scene before its pixels move: the model and the thresholds."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sar_edges.detection.channels import combined_threshold, independent_channels
from sar_edges.detection.estimation import estimate_speckle
from sar_edges.detection.settings import Settings
from sar_edges.detection.thresholds import choose_threshold
from sar_edges.models.metadata import ModelInfo, model_info
from sar_edges.speckle import Speckle

if TYPE_CHECKING:
    from sar_edges.scenes import Scene

ESTIMATED_CHANNELS = 8  # of a longer stack, since each estimate reads them all


class Zone(NamedTuple):
    """The high threshold from a column of the scene's grid on, and the speckle that set it."""

    column: int
    threshold: float
    speckle: Speckle | None = None


@dataclass(frozen=True)
class Plan:
    """It can be pickled, so that workers that share a scene use the same thresholds."""

    info: ModelInfo
    zones: tuple[Zone, ...]

    def thresholds(self, columns: int) -> np.ndarray:
        """The high threshold of each column of a grid."""
        values = np.full(columns, self.zones[0].threshold, np.float32)
        for zone in self.zones[1:]:
            values[max(zone.column, 0) :] = zone.threshold
        return values


def make_plan(scene: "Scene", settings: Settings) -> Plan:
    """Find the model, and choose thresholds for the scene's annotated or estimated speckle."""
    info = model_info(settings.model, settings.alpha)
    if settings.threshold is not None:
        return Plan(info, (Zone(0, settings.threshold),))
    if info.spec.front_end == "optical":
        return Plan(info, (Zone(0, choose_threshold(info, Speckle(), settings.false_alarms)),))
    zones, channels = [], independent_channels(scene)
    for column, speckle in scene.speckle_zones or ((0, _noisiest(scene, info)),):
        threshold = combined_threshold(info, speckle, settings.false_alarms, channels)
        zones.append(Zone(column, threshold, speckle))
    return Plan(info, tuple(zones))


def _noisiest(scene: "Scene", info: ModelInfo) -> Speckle:
    step = math.ceil(scene.channels / ESTIMATED_CHANNELS)
    estimates = [estimate_speckle(scene, channel) for channel in range(0, scene.channels, step)]
    if len(estimates) == 1:
        return estimates[0]
    return max(estimates, key=lambda speckle: choose_threshold(info, speckle))
