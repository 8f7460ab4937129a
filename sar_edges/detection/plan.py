"""What is decided about a scene before its pixels move: the model and the thresholds."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sar_edges.detection.estimation import channel_independence, measure_speckle
from sar_edges.detection.predictors import Predictor, choose_predictor
from sar_edges.detection.settings import Settings
from sar_edges.detection.thresholds import ThresholdStage, Zone, choose_threshold
from sar_edges.models.metadata import ModelInfo, model_info
from sar_edges.speckle import Speckle

if TYPE_CHECKING:
    from sar_edges.scenes import Scene

ESTIMATED_CHANNELS = 8  # of a longer stack


@dataclass(frozen=True)
class Plan:
    """It can be pickled, so that workers that share a scene use the same thresholds."""

    info: ModelInfo
    thresholds: ThresholdStage

    @property
    def zones(self) -> tuple[Zone, ...]:
        return self.thresholds.zones

    def predictor(self, settings: Settings, pixels: float) -> Predictor:
        """What finds the scene's strength in this process, for a job of so many pixels."""
        return choose_predictor(self.info, settings, pixels)


def make_plan(scene: "Scene", settings: Settings) -> Plan:
    """Find the model, and choose thresholds for the scene's annotated or estimated speckle."""
    info, rate = model_info(settings.model, settings.alpha), settings.false_alarms
    if settings.threshold is not None or info.is_optical:
        threshold = settings.threshold or choose_threshold(info, Speckle(), rate)
        return Plan(info, ThresholdStage((Zone(0, threshold),)))
    speckles, texture = scene.speckle_zones, None
    if not speckles:
        channels = range(0, scene.channels, math.ceil(scene.channels / ESTIMATED_CHANNELS))
        found = measure_speckle(scene, channels)
        if len(found) > 1:
            found = [max(found, key=lambda each: choose_threshold(info, each[0], 1e-4))]
        [(speckle, texture)] = found
        speckles = ((0, speckle),)
    independence = channel_independence(scene)
    worth = 1 + independence * (scene.channels - 1)
    zones = tuple(
        Zone(column, choose_threshold(info, speckle, rate, worth), speckle)
        for column, speckle in speckles
    )
    return Plan(info, ThresholdStage(zones, info.own_thresholds, rate, independence, texture))
