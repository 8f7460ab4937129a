"""What is decided about a scene before its pixels move: the model and the thresholds."""

import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from sar_edges.detection.estimation import Texture, channel_independence, measure_speckle
from sar_edges.detection.predictors import Predictor, choose_predictor
from sar_edges.detection.settings import Settings
from sar_edges.detection.thresholds import ThresholdStage, Zone, choose_threshold
from sar_edges.errors import UsageError
from sar_edges.models.metadata import ModelInfo, model_info
from sar_edges.speckle import Speckle

if TYPE_CHECKING:
    from sar_edges.scenes import Scene

ESTIMATED_CHANNELS = 8  # of a longer stack


@dataclass(frozen=True)
class Plan:
    """It can be pickled, so that workers that share a scene use the same thresholds."""

    info: ModelInfo
    speckles: tuple[tuple[int, Speckle], ...] = ()  # by first column
    independence: float = 1  # of the channels
    texture: Texture | None = None
    thresholds: ThresholdStage = field(default_factory=lambda: ThresholdStage(()))

    @property
    def zones(self) -> tuple[Zone, ...]:
        return self.thresholds.zones

    def predictor(self, settings: Settings, pixels: float) -> Predictor:
        """What finds the scene's strength in this process, for a job of so many pixels."""
        return choose_predictor(self.info, settings, pixels)

    def with_threshold(self, settings: Settings, channels: int) -> "Plan":
        """The same plan for the `threshold` or `false_alarms` of these settings."""
        info, rate = self.info, settings.false_alarms
        if settings.threshold is not None or info.is_optical:
            threshold = settings.threshold or choose_threshold(info, Speckle(), rate)
            return replace(self, thresholds=ThresholdStage((Zone(0, threshold),)))
        if not self.speckles:
            raise UsageError("a threshold was given, so the speckle is not known; give another")
        worth = 1 + self.independence * (channels - 1)
        zones = tuple(
            Zone(column, choose_threshold(info, speckle, rate, worth), speckle)
            for column, speckle in self.speckles
        )
        stage = ThresholdStage(zones, info.own_thresholds, rate, self.independence, self.texture)
        return replace(self, thresholds=stage)


def make_plan(scene: "Scene", settings: Settings) -> Plan:
    """Find the model, and choose thresholds for the scene's annotated or estimated speckle."""
    info = model_info(settings.model, settings.alpha)
    plan = Plan(info)
    if settings.threshold is None and not info.is_optical:
        plan = replace(plan, speckles=scene.speckle_zones, independence=channel_independence(scene))
        if not scene.speckle_zones:
            speckle, texture = _noisiest(scene, info)
            plan = replace(plan, speckles=((0, speckle),), texture=texture)
    return plan.with_threshold(settings, scene.channels)


def _noisiest(scene: "Scene", info: ModelInfo) -> tuple[Speckle, Texture | None]:
    step = math.ceil(scene.channels / ESTIMATED_CHANNELS)
    found = measure_speckle(scene, range(0, scene.channels, step))
    if len(found) == 1:
        return found[0]
    return max(found, key=lambda each: choose_threshold(info, each[0], 1e-4))
