"""Running a model on averaged blocks of pixels, and enlarging its strength again.

A model would take the grains of enlarged speckle for ground, so an oversampled scene is seen only
at its true resolution.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from sar_edges.detection.estimation import sample_windows
from sar_edges.detection.predictors import Predictor
from sar_edges.scenes import Scene
from sar_edges.scenes.kernels import average_intensity
from sar_edges.speckle import Speckle

BlockShape = tuple[int, int]  # rows and columns
PIXEL: BlockShape = (1, 1)
MAX_SIDE = 16
# Lengths of the speckle's correlation, in pixels. Blocks grow until it is less than the first.
RESOLVED_LENGTH = 3.3
TABULATED_LENGTH = 6.0  # the longest for which thresholds are known
FEW_LOOKS = 3  # with more, filters and texture lengthen the correlation too, but edges are sharp
MAX_LOOKS = 50  # past them, what correlates is more likely the ground
LONG_STACK = 3  # channels
HALF_SIZE_SHARE = 0.45


def resolution_block(speckle_at: Callable[[BlockShape], Speckle], eager: bool) -> BlockShape:
    """The block to average. `speckle_at` measures the speckle of the scene's averaged blocks.

    A model that is not `eager` keeps the scene's own pixels for as long as it has thresholds.
    """
    finest = speckle = speckle_at(PIXEL)
    longest = RESOLVED_LENGTH if eager and finest.looks < FEW_LOOKS else TABULATED_LENGTH
    if max(finest.lengths) < longest or finest.looks > MAX_LOOKS:
        return PIXEL
    block = np.array(PIXEL)
    while (long := speckle.lengths >= RESOLVED_LENGTH).any():
        block = block * (1 + long)
        if block.max() > MAX_SIDE:
            return PIXEL
        speckle = speckle_at(tuple(block.tolist()))
    # Averaging never roughens speckle, but smooth ground looks rougher at each coarser scale.
    return tuple(block.tolist()) if speckle.looks > finest.looks / 3 else PIXEL


def is_painted(scene: Scene) -> bool:
    """Whether a few values cover most of it, as in a drawing whose shapes might pass for grains."""
    blocks = [scene.read(window) for window in sample_windows(scene.grid, 3)]
    values = np.concatenate([amplitude[0][valid] for amplitude, valid in blocks])
    return bool(np.sort(np.unique(values, return_counts=True)[1])[-8:].sum() > len(values) / 2)


def on_blocks(inner: Predictor, block: BlockShape) -> Predictor:
    """The predictor that runs `inner` on averaged blocks, whose sides are powers of two."""
    if block == PIXEL:
        return inner

    def predict(samples: np.ndarray, known: np.ndarray, threads: int) -> np.ndarray:
        channels = [
            average_intensity(np.abs(channel), np.ascontiguousarray(valid), *block)
            for channel, valid in zip(samples, known, strict=True)
        ]
        means, enough = (np.stack(each) for each in zip(*channels, strict=True))
        strength = inner(means, enough, threads)
        for axis in (1, 0):
            for _ in range(block[axis].bit_length() - 1):
                strength = _doubled(strength.swapaxes(0, axis)).swapaxes(0, axis)
        return strength

    side = max(block)
    return replace(
        inner,
        predict=predict,
        margin=(inner.margin + 2) * side,
        alignment=inner.alignment * side,
        pixel_bytes=inner.pixel_bytes // (block[0] * block[1]) + 12,
        uses_phase=False,
        blended_side=inner.blended_side and inner.blended_side * side,
    )


def for_stack(joint: Predictor, channels: int) -> Predictor:
    """A long stack is also seen at half its size, where the faint edges of large fields show."""
    if channels < LONG_STACK:
        return joint
    half = on_blocks(joint, (2, 2))

    def predict(*tile: Any) -> np.ndarray:
        return (1 - HALF_SIZE_SHARE) * joint.predict(*tile) + HALF_SIZE_SHARE * half.predict(*tile)

    pixel_bytes = joint.pixel_bytes + half.pixel_bytes
    return replace(half, predict=predict, pixel_bytes=pixel_bytes, uses_phase=joint.uses_phase)


def _doubled(rows: np.ndarray) -> np.ndarray:
    """Twice as many rows. Done again, it rounds a ridge's crest, so that lines are not stepped."""
    padded = np.concatenate([rows[:1], rows, rows[-1:]])
    doubled = np.empty((2 * len(rows), rows.shape[1]), np.float32)
    doubled[::2], doubled[1::2] = (0.75 * rows + 0.25 * each for each in (padded[:-2], padded[2:]))
    return doubled
