"""Each pixel's high threshold, from the speckle round it and its distance to unknown ground."""

from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from sar_edges.detection import estimation
from sar_edges.detection.estimation import CELL, LOCAL_SPECKLES, Texture
from sar_edges.errors import ModelError, UsageError
from sar_edges.models.metadata import ModelInfo
from sar_edges.models.thresholds import ThresholdTable
from sar_edges.speckle import Speckle

# The default promises at most 1e-4, and a table's rate can be out by a factor of three or so.
DEFAULT_FALSE_ALARMS = 2.5e-5
# A joint model's short, faint lines are dropped. That takes away four fifths of its false alarms,
# and nearly all of their excess beside unknown ground. GR's true edges are too broken for it.
JOINT_FALSE_ALARMS, JOINT_RISE_SHARE = 1.5e-4, 0.25
JOINT_RISE_AT_A_RATE = 1.4  # rises are measured on the highest peaks, and lower ones rise further
FALSE_ALARM_RANGE = (1e-8, 0.05)
OPTICAL_THRESHOLD = 0.5
SATURATED = 0.9999  # a model this sure of flat speckle has no strength left for an edge
LEAST_FLOOR_SHARE = 0.6  # texture is the same on every date, so no number of them averages it out
SHORTEST_FAINT_LINE = 40  # pixels at the threshold; a line twice as strong may have any length
STEP = 4  # the side of the squares that share a threshold
HOLE_PIXELS = 4  # a square with so many unknown pixels is unknown ground; lone ones do no harm


def high_thresholds(
    table: ThresholdTable,
    speckle: Speckle,
    false_alarms: float | None,
    channels: float = 1,
    phase: bool = False,
) -> np.ndarray:
    """For so many independent channels: within each of the table's depths, then on open ground.

    A joint model is calibrated on stacks, and its strength already rises with their evidence.
    Others average their channels' odds. On flat speckle GR² is exponential, so its mean is a gamma
    variable, whose tail says how far the threshold may fall. A network's odds have a heavier tail,
    which averaging shortens by more, so the same fall keeps it within the rate.
    """
    rate, rise_share = false_alarms or DEFAULT_FALSE_ALARMS, 1.0
    floor = 0 if false_alarms else table.floor
    if table.stacks:
        rate = false_alarms or JOINT_FALSE_ALARMS
        rise_share = JOINT_RISE_AT_A_RATE if false_alarms else JOINT_RISE_SHARE
    high = table.threshold(speckle, rate)
    if table.stacks and (channels > 1 or phase):
        high = _raise_odds(high, np.exp(table.shift(speckle, rate, channels, phase)))
    elif channels > 1:  # nor may it pass what the table gives for the same place in that tail
        fall = _fall(channels, rate)
        high = np.maximum(_raise_odds(high, fall**0.5), table.threshold(speckle, rate**fall))
        floor *= max(fall, LEAST_FLOOR_SHARE)  # for edges that only some of the channels show
    factors = np.exp(
        rise_share * np.insert(table.border_rises(speckle), len(table.depths), 0, axis=-1)
    )
    raised = _raise_odds(np.expand_dims(high, -1), factors)
    return np.maximum(raised, floor).astype(np.float32)


def _fall(channels: float, rate: float) -> float:
    """What the mean of unit exponentials exceeds at `rate`, against one: by Wilson and Hilferty."""
    many, one = (
        (1 - 1 / (9 * count) - NormalDist().inv_cdf(rate) / (3 * count**0.5)) ** 3
        for count in (channels, 1)
    )
    return many / one


def _raise_odds(threshold: np.ndarray, factor: float | np.ndarray) -> np.ndarray:
    return threshold / (threshold + (1 - threshold) / factor)


def choose_threshold(
    info: ModelInfo,
    speckle: Speckle,
    false_alarms: float | None = None,
    channels: float = 1,
    phase: bool = False,
) -> float:
    """The high threshold on open ground with this speckle, or an error that says why not."""
    least, most = FALSE_ALARM_RANGE
    if false_alarms is not None and not least <= false_alarms <= most:
        raise UsageError(f"--false-alarms must lie between {least:g} and {most:g}")
    if info.is_optical:
        if false_alarms is not None:
            raise UsageError(f"{info.name} is optical and knows no speckle; use --threshold")
        return OPTICAL_THRESHOLD
    if (table := info.own_thresholds) is None:
        raise ModelError(
            f"{info.name} is not calibrated; run `sar-edges calibrate` on it, or pass --threshold"
        )
    threshold = float(high_thresholds(table, speckle, false_alarms, channels, phase)[-1])
    if threshold > SATURATED and table.threshold(speckle, 1e-3) > SATURATED:
        raise ModelError(
            f"{info.name} takes flat speckle of {speckle.looks:.0f} looks like this scene's for "
            "edges; use the default model, or pass --threshold"
        )
    return threshold


class Zone(NamedTuple):
    """The high threshold from a column of the scene's grid on, and the speckle that set it."""

    column: int
    threshold: float
    speckle: Speckle | None = None


@dataclass(frozen=True)
class ThresholdStage:
    """Gives a scene's pixels their thresholds. With no table, the first zone's holds everywhere."""

    zones: tuple[Zone, ...]
    table: ThresholdTable | None = None
    false_alarms: float | None = None
    independence: float = 1  # what each channel after the first is worth, from 0 to 1
    texture: Texture | None = None  # the scene's own, if local speckle is to be told from it
    scale: int = 1  # the side of the blocks that the model takes for pixels
    phase: bool = False  # whether the model is given complex samples
    _known: dict[tuple[Speckle | None, int], np.ndarray] = field(default_factory=dict, repr=False)

    alignment = CELL

    @property
    def least_evidence(self) -> float:
        """The strength that a line must add up to. Wind streaks and texture give short ones."""
        by_default = bool(self.table and self.table.stacks) and not self.false_alarms
        return SHORTEST_FAINT_LINE * min(zone.threshold for zone in self.zones) * by_default

    @property
    def depths(self) -> tuple[int, ...]:
        """The table's distances from unknown ground, in the scene's own pixels."""
        return tuple(depth * self.scale for depth in self.table.depths) if self.table else ()

    @property
    def reach(self) -> int:
        return max((estimation.LOCAL_REACH if self.texture else 0, *self.depths))

    def __call__(self, samples: Any, known: np.ndarray, left: int) -> np.ndarray:
        """A threshold for each square of STEP pixels, in a tile that starts at column `left`.

        All beyond the tile counts as unknown, so within `reach` of a cut the values mean nothing.
        """
        if self.table is None:
            shape = [-(-size // STEP) for size in known.shape[1:]]
            return np.full(shape, self.zones[0].threshold, np.float32)
        rings, channels = distance_rings(known, self.depths)
        local = self.texture and estimation.local_speckle(samples, known, self.texture)
        starts = [zone.column for zone in self.zones[1:]]
        zone = np.searchsorted(starts, left + STEP * np.arange(rings.shape[1]), "right")
        thresholds = np.empty(rings.shape, np.float32)
        counts = [1] if len(known) == 1 else np.unique(channels).tolist()
        for count in counts:
            ladders = np.stack([self._ladder(each.speckle, count) for each in self.zones])
            if local is None:
                values = ladders.take(zone * ladders.shape[1] + rings)
            else:
                departs, kinds = local
                cells = np.where(departs[..., None], self._ladder(None, count)[kinds], ladders[0])
                # Where two kinds of speckle meet, the noisier must hold up to its very edge.
                # Three neighbours make a side; the very highest is mostly chance.
                cells = np.maximum(cells, np.sort(estimation.neighbourhoods(cells, 0), 0)[-3])
                down, across = (np.arange(size) // (CELL // STEP) for size in rings.shape)
                values = cells.take(
                    (down[:, None] * cells.shape[1] + across) * cells.shape[2] + rings
                )
            np.copyto(thresholds, values, where=channels == count)
        return thresholds

    def _ladder(self, speckle: Speckle | None, count: int) -> np.ndarray:
        """`high_thresholds` where `count` channels are known. None is all of LOCAL_SPECKLES."""
        assert self.table is not None
        if (speckle, count) not in self._known:
            channels = 1 + self.independence * (count - 1)
            self._known[speckle, count] = high_thresholds(
                self.table, speckle or LOCAL_SPECKLES, self.false_alarms, channels, self.phase
            )
        return self._known[speckle, count]


def distance_rings(known: np.ndarray, depths: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """For each square of STEP pixels: how many of `depths` lie between it and the nearest edge of
    a channel's ground, and how many channels it has (at least 1)."""
    count, height, width = known.shape
    shape = -(-height // STEP), -(-width // STEP)
    rings, channels = np.full(shape, len(depths), np.uint8), np.zeros(shape, np.uint16)
    framed = np.zeros(((shape[0] + 2) * STEP, (shape[1] + 2) * STEP), np.uint8)
    for channel in known:
        framed[STEP : STEP + height, STEP : STEP + width] = channel
        # Four flags make a word, and this product adds them up in its top byte.
        words = framed.view(np.uint32).reshape(shape[0] + 2, STEP, -1).sum(1, np.uint32)
        near = words * np.uint32(0x01010101) >> 24 <= STEP**2 - HOLE_PIXELS
        present = ~near[1:-1, 1:-1]
        ring, reached = np.zeros(shape, np.uint8), 0
        for depth in depths:
            while step := min(depth // STEP - reached, reached + 1):  # a longer one leaves gaps
                reached += step
                for view in (near, near.T):
                    view[step:] |= view[:-step]
                    view[:-step] |= view[step:]
            ring += ~near[1:-1, 1:-1]
        np.minimum(rings, ring, out=rings, where=present | (count == 1))
        channels += present
    rings[channels == 0] = 0
    return rings, channels.clip(1)
