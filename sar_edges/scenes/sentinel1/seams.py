"""Levelling the step in brightness where two sub-swaths meet.

The step comes mostly from the noise floor, so it is large over dark water and absent on land. It
is measured along the seam, and half is taken from each side by a gain that fades out too slowly
to be an edge. Nothing is masked or blended, so speckle and the lines that cross stay as they are.
"""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from sar_edges.scenes.scene import Channel, Pixels
from sar_edges.window import Window

FADE = 512  # columns
_BLOCK = 32  # rows measured together, on a fixed grid so that the windows read make no difference
_HOLD = 16  # blocks
_MERGED_BAND = 8  # columns on each side: few, so that a real edge nearby hardly counts
_MERGED_REACH = 7  # blocks on each side, whose median outvotes the real edges that cross
_MERGED_LIMIT = np.log(10) * 8 / 20  # 8 dB; a greater step is on the ground


class SeamStep:
    """Log amplitude right of a seam minus that left of it, for any rows.

    What has been measured is kept, so calibrating rows that were read needs no more pixels.
    """

    def __init__(
        self, sides: Callable[[int, int], tuple[np.ndarray, np.ndarray]], height: int, reach: int
    ) -> None:
        self._sides, self._height, self._reach = sides, height, reach
        self._differences, self._at = cache(self._measure), cache(self._median)

    def _measure(self, block: int) -> np.ndarray:
        top = block * _BLOCK
        if not 0 <= top < self._height:
            return np.empty(0)
        left, right = self._sides(top, min(_BLOCK, self._height - top))
        usable = (left > 0) & (right > 0)
        ratio = np.divide(right, left, out=np.ones_like(left), where=usable)
        counts = usable.sum(axis=0)
        enough = counts >= _BLOCK // 4
        return np.log(ratio).sum(axis=0)[enough] / counts[enough]

    def _median(self, block: int) -> float:
        """The step at a block. Where one side has ended, the nearest step fades out slowly."""
        for distance in range(_HOLD):
            for centre in (block - distance, block + distance):
                near = range(centre - self._reach, centre + self._reach + 1)
                if self._differences(centre).size:
                    differences = np.concatenate([self._differences(each) for each in near])
                    return float(np.median(differences)) * min(1, 2 - 2 * distance / _HOLD)
        return 0.0

    def along(self, window: Window) -> np.ndarray:
        """The step for each row of a window, as a column."""
        rows = (np.arange(window.row, window.row + window.height) + 0.5) / _BLOCK - 0.5
        blocks = range(int(np.floor(rows[0])), int(np.ceil(rows[-1])) + 1)
        return np.interp(rows, blocks, [self._at(block) for block in blocks]).astype(np.float32)[
            :, None
        ]


def level(amplitude: np.ndarray, step: np.ndarray, distance: np.ndarray) -> None:
    """Add half a step to log amplitude, fading with the distance in columns."""
    amplitude *= np.exp(step / 2 * np.clip(1 - distance.astype(np.float32) / FADE, 0, 1))


class MergedSeams:
    """The seams of a GRD, measured on its stored pixels. `merges` are those right of each seam."""

    def __init__(self, stored: Channel, shape: tuple[int, int], merges: list[np.ndarray]) -> None:
        self._seams: list[tuple[np.ndarray, SeamStep]] = []  # each row's column, and the step there
        for bounds in merges:
            blocks = np.maximum(np.searchsorted(bounds[:, 0], np.arange(shape[0]), "right") - 1, 0)
            seam = bounds[blocks, 1]
            if _MERGED_BAND <= seam.min() <= seam.max() <= shape[1] - _MERGED_BAND:
                step = SeamStep(partial(_merged_sides, stored, seam), shape[0], _MERGED_REACH)
                self._seams.append((seam, step))

    def levelled(self, channel: Channel) -> Channel:
        """The image, or its calibration table, without the steps."""

        def read(window: Window, phase: bool = False) -> Pixels:
            amplitude, valid = channel(window)
            for seam, step in self._seams:
                columns = seam[window.slices[0]]
                first, width = int(columns.min()) - FADE, int(np.ptp(columns)) + 2 * FADE
                if near := window.intersection(Window(first, 0, width, len(seam))):
                    past = np.arange(0.5, near.width, dtype="f4") - (
                        columns[:, None] - near.col
                    ).astype("f4")
                    steps = step.along(near).clip(-_MERGED_LIMIT, _MERGED_LIMIT)
                    level(amplitude[near.within(window).slices], -np.sign(past) * steps, abs(past))
            return amplitude, valid

        return read


def _merged_sides(stored: Channel, seam: np.ndarray, row: int, height: int) -> Pixels:
    first = int(seam[row + height // 2]) - _MERGED_BAND
    amplitude, _ = stored(Window(first, row, 2 * _MERGED_BAND, height))
    return amplitude[:, _MERGED_BAND - 1 :: -1], amplitude[:, _MERGED_BAND:]
