"""What is decided about a scene before its pixels move: the model and the thresholds."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sar_edges.detection.channels import combined_threshold, independent_channels
from sar_edges.detection.estimation import estimate_speckle
from sar_edges.detection.settings import Settings
from sar_edges.detection.thresholds import border_thresholds, choose_threshold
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
    borders: tuple[dict[int, float], ...] = ()  # each zone's, as `border_thresholds` gives them

    def thresholds(self, columns: int) -> np.ndarray:
        """The high threshold of each column of a grid."""
        return self._by_column([zone.threshold for zone in self.zones], columns)

    def border_thresholds(self, columns: int) -> dict[int, np.ndarray]:
        """The same for the pixels within some depths of the grid's border, or 0 where no higher."""
        return {
            depth: self._by_column([border.get(depth, 0) for border in self.borders], columns)
            for depth in set().union(*self.borders)
        }

    @property
    def is_noisy_near_nodata(self) -> bool:
        """GR has few samples beside a hole, and a network fed by it takes their noise for edges."""
        spec = self.info.spec
        return (spec.front_end == "gr" and spec.architecture != "gr") and any(
            kind and kind.looks < 2 and max(kind.row_correlation, kind.column_correlation) > 0.1
            for _, _, kind in self.zones
        )

    def _by_column(self, by_zone: list[float], columns: int) -> np.ndarray:
        values = np.full(columns, by_zone[0], np.float32)
        for zone, value in zip(self.zones[1:], by_zone[1:], strict=True):
            values[max(zone.column, 0) :] = value
        return values


def make_plan(scene: "Scene", settings: Settings) -> Plan:
    """Find the model, and choose thresholds for the scene's annotated or estimated speckle."""
    info = model_info(settings.model, settings.alpha)
    if settings.threshold is not None:
        return Plan(info, (Zone(0, settings.threshold),))
    if info.spec.front_end == "optical":
        return Plan(info, (Zone(0, choose_threshold(info, Speckle(), settings.false_alarms)),))
    zones, borders, channels = [], [], independent_channels(scene)
    for column, speckle in scene.speckle_zones or ((0, _noisiest(scene, info)),):
        threshold = combined_threshold(info, speckle, settings.false_alarms, channels)
        zones.append(Zone(column, threshold, speckle))
        borders.append(border_thresholds(info, speckle, settings.false_alarms, threshold))
    return Plan(info, tuple(zones), tuple(borders))


def _noisiest(scene: "Scene", info: ModelInfo) -> Speckle:
    step = math.ceil(scene.channels / ESTIMATED_CHANNELS)
    estimates = [estimate_speckle(scene, channel) for channel in range(0, scene.channels, step)]
    if len(estimates) == 1:
        return estimates[0]
    return max(estimates, key=lambda speckle: choose_threshold(info, speckle))
