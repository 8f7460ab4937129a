"""What is decided about a scene before its pixels move: the model and the thresholds."""

import math
from dataclasses import astuple, dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from sar_edges.detection.estimation import (
    Texture,
    channel_independence,
    measure_speckle,
    sample_windows,
)
from sar_edges.detection.predictors import Hints, Predictor, choose_predictor
from sar_edges.detection.resolution import (
    PIXEL,
    BlockShape,
    for_stack,
    is_painted,
    on_blocks,
    resolution_block,
)
from sar_edges.detection.settings import Settings
from sar_edges.detection.thresholds import FALSE_ALARM_RANGE, ThresholdStage, Zone, choose_threshold
from sar_edges.detection.whitening import Taps, estimate_taps
from sar_edges.models.metadata import ModelInfo, model_info
from sar_edges.scenes.selection import multilooked
from sar_edges.speckle import Speckle, Spectrum
from sar_edges.window import Window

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
    block: BlockShape = PIXEL  # the pixels that are averaged, where the scene is oversampled
    taps: Taps | None = None  # that whiten complex samples, if the model uses their phase
    channels: int = 1
    thresholds: ThresholdStage = field(default_factory=lambda: ThresholdStage(()))

    @property
    def zones(self) -> tuple[Zone, ...]:
        return self.thresholds.zones

    def predictor(self, settings: Settings, pixels: float) -> Predictor:
        """What finds the scene's strength in this process, for a job of so many pixels."""
        correlation = (1 - self.independence) / (1 + self.independence * (self.channels - 1))
        predictor = choose_predictor(self.info, settings, pixels, Hints(self.taps, correlation))
        if self.info.is_joint:
            predictor = for_stack(predictor, self.channels)
        return on_blocks(predictor, self.block)

    def with_threshold(self, settings: Settings) -> "Plan":
        """The same plan for the `threshold` or `false_alarms` of these settings."""
        info, rate = self.info, settings.false_alarms
        if settings.threshold is not None or info.is_optical:
            threshold = settings.threshold or choose_threshold(info, Speckle(), rate)
            return replace(self, thresholds=ThresholdStage((Zone(0, threshold),)))
        if rate:  # lines through blocks are one pixel wide all the same, and so mark less
            rate = min(rate * math.sqrt(math.prod(self.block)), max(rate, FALSE_ALARM_RANGE[1]))
        # The joint network is itself told how alike the channels are, and is calibrated by count.
        independence = 1 if info.is_joint else self.independence
        worth = 1 + independence * (self.channels - 1)
        zones = tuple(
            Zone(column, choose_threshold(info, speckle, rate, worth, bool(self.taps)), speckle)
            for column, speckle in self.speckles
        )
        table, scale = info.own_thresholds, max(self.block)
        stage = ThresholdStage(
            zones, table, rate, independence, self.texture, scale, bool(self.taps)
        )
        return replace(self, thresholds=stage)


def make_plan(scene: "Scene", settings: Settings) -> Plan:
    """Find the model, and suit it and its thresholds to the annotated or estimated speckle."""
    plan = Plan(model_info(settings.model, settings.alpha), scene.speckle_zones)
    if not (plan.info.is_optical or scene.speckle_zones):
        plan = _estimated(scene, plan.info)
    if plan.info.is_joint and scene.is_complex and plan.block == PIXEL:
        plan = replace(plan, taps=_taps(scene))
    return replace(plan, channels=scene.channels).with_threshold(settings)


def _estimated(scene: "Scene", info: ModelInfo) -> Plan:
    """What shapes the strength comes from the whole scene, so that a window's is the same."""

    def averaged(block: BlockShape, window: Window) -> "Scene":
        part = replace(scene, window=window, geolocation=None)
        if block == PIXEL or window.height < block[0] or window.width < block[1]:
            return part
        return multilooked(part, block)

    measure = cache(lambda block, window: _noisiest(averaged(block, window)))
    block = resolution_block(lambda block: measure(block, scene.grid)[0], eager=info.is_joint)
    if block != PIXEL and is_painted(averaged(block, scene.grid)):
        block = PIXEL
    speckle, texture = measure(block, scene.window)
    independence = channel_independence(averaged(block, scene.grid))
    return Plan(info, ((0, speckle),), independence, texture if block == PIXEL else None, block)


def _taps(scene: "Scene") -> Taps:
    if scene.speckle_zones:  # the filters of a product's sub-swaths hardly differ
        _, down, across = np.mean([astuple(speckle) for _, speckle in scene.speckle_zones], 0)
        return tuple(Spectrum.with_correlation(each).whitening() for each in (down, across))  # type: ignore[return-value]
    for per_side in (2, 6, 24):  # look harder where most of the scene is not valid
        windows = sample_windows(scene.grid, per_side)
        blocks = [each for window in windows for each in scene.read_channels(window, True)[0][:2]]
        if sum(map(np.count_nonzero, blocks)) >= min(2**15, math.prod(scene.shape) // 8):
            break
    return estimate_taps(blocks)


def _noisiest(scene: "Scene") -> tuple[Speckle, Texture | None]:
    step = math.ceil(scene.channels / ESTIMATED_CHANNELS)
    found = measure_speckle(scene, range(0, scene.channels, step))
    return min(found, key=lambda each: each[0].looks_per_pixel)
