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


class Step:
    """Log amplitude right of a seam minus that left of it, for any rows."""

    def __init__(
        self, sides: Callable[[int, int], tuple[np.ndarray, np.ndarray]], height: int, reach: int
    ) -> None:
        self._sides, self._height, self._reach = sides, height, reach
        self._differences = cache(self._measure)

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
        return np.interp(rows, blocks, [self._median(block) for block in blocks])[:, None]


def level(amplitude: np.ndarray, step: np.ndarray, distance: np.ndarray) -> None:
    """Add half a step to log amplitude, fading with the distance in columns."""
    amplitude *= np.exp((step / 2 * np.clip(1 - distance / FADE, 0, 1)).astype(np.float32))


def merged_leveller(
    stored: Channel, shape: tuple[int, int], bounds: np.ndarray
) -> Callable[[Channel], Channel]:
    """What levels a seam of a GRD, by its stored pixels and the `merges` right of the seam."""
    seam = bounds[np.maximum(np.searchsorted(bounds[:, 0], np.arange(shape[0]), "right") - 1, 0), 1]
    if seam.min() < _MERGED_BAND or seam.max() > shape[1] - _MERGED_BAND:
        return lambda channel: channel
    reach = Window(int(seam.min()) - FADE, 0, int(np.ptp(seam)) + 2 * FADE, shape[0])

    def sides(row: int, height: int) -> tuple[np.ndarray, np.ndarray]:
        first = int(seam[row + height // 2]) - _MERGED_BAND
        amplitude, _ = stored(Window(first, row, 2 * _MERGED_BAND, height))
        return amplitude[:, _MERGED_BAND - 1 :: -1], amplitude[:, _MERGED_BAND:]

    step = Step(sides, shape[0], _MERGED_REACH)

    def read(channel: Channel, window: Window, phase: bool = False) -> Pixels:
        amplitude, valid = channel(window)
        if (near := window.intersection(reach)) and valid[near.within(window).slices].any():
            past = np.arange(near.col, near.col + near.width) + 0.5 - seam[near.slices[0], None]
            steps = step.along(near).clip(-_MERGED_LIMIT, _MERGED_LIMIT)
            level(amplitude[near.within(window).slices], -np.sign(past) * steps, np.abs(past))
        return amplitude, valid

    return lambda channel: partial(read, channel)
