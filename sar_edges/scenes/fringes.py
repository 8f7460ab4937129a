"""The fringe that resampling leaves beside fill or nodata, by blending it into the last pixels.

Rays run inwards from the outline, along rows and columns. A depth belongs to the fringe where the
rays nearby agree that it differs from the ground a little further in. A sharp outline stays.
"""

import numpy as np

from sar_edges.scenes.fill import ALIGNMENT, box_sums

DEPTH = 6  # pixels, at most
_LAG = 4  # pixels from each depth to the ground that it is compared with
_RAY = DEPTH + 2 * _LAG
_RADIUS = 2  # cells, over which rays are pooled
_STEPS = 64  # to a neper. Sums of whole numbers do not depend on where a window starts.
_LEAST_SHIFT = 4  # steps: half a decibel
_BRIGHTER, _IMPOSSIBLE = 0.7, 5  # nepers above the ground: 6 dB and 43 dB
_SIGNIFICANCE = 4  # standard errors


def find_fringes(
    amplitude: np.ndarray, known: np.ndarray, areas: np.ndarray, outside: np.ndarray
) -> np.ndarray:
    """The fringes of `outside`, judged along the outline of `areas`, which contain it."""
    fringes = np.zeros(areas.shape, bool)
    width = areas.shape[1]
    for axis, stride in ((0, width), (1, 1)):
        first, steps, room = _rays(areas.reshape(-1), stride, areas.shape[axis])
        if len(first) <= _SIGNIFICANCE**2:
            continue
        rays = first[:, None] + steps[:, None] * np.minimum(np.arange(_RAY), room[:, None] - 1)
        on_ground = (known.take(rays) & ~areas.take(rays)).all(axis=1) & (room >= _RAY)
        logs = np.log(np.maximum(amplitude.take(rays), 1e-38, dtype=float))
        cells = first // width // ALIGNMENT, first % width // ALIGNMENT
        depths = _depths(logs, on_ground, cells) * outside.take(first - steps)
        fringes.put(rays[np.arange(_RAY) < depths[:, None]], True)
    return fringes


def _rays(areas: np.ndarray, stride: int, size: int) -> tuple[np.ndarray, ...]:
    """Each ray along one axis of the flat image: its first pixel, its step, and its room."""
    before = np.flatnonzero(areas[:-stride] != areas[stride:])
    before = before[before // stride % size < size - 1]  # not from one row to the next
    forwards, at = areas[before], before // stride % size
    room = np.where(forwards, size - 1 - at, at + 1)
    return before + stride * forwards, np.where(forwards, stride, -stride), room


def _depths(logs: np.ndarray, on_ground: np.ndarray, cells: tuple[np.ndarray, ...]) -> np.ndarray:
    """For each ray, how many of its first pixels are blended."""
    contrast = np.rint((logs[:, :-_LAG] - logs[:, _LAG:]).clip(-2, 2) * _STEPS) * on_ground[:, None]
    # A blend shifts the level. Cubic kernels also ring, which only makes the contrast greater.
    shift, excess = contrast[:, :DEPTH], np.abs(contrast[:, :DEPTH]) - np.abs(contrast[:, _LAG:])
    terms = np.column_stack([on_ground, shift, excess, shift**2, excess**2])
    rows, cols = (axis - axis.min() for axis in cells)
    shape = rows.max() + 1, cols.max() + 1
    index = rows * shape[1] + cols
    grid = np.stack([np.bincount(index, each, shape[0] * shape[1]) for each in terms.T], -1)
    pooled = box_sums(grid.reshape(*shape, -1), _RADIUS)[rows, cols]
    count, sums, squares = np.split(pooled, [1, 1 + 2 * DEPTH], axis=1)
    sums[:, :DEPTH] = np.abs(sums[:, :DEPTH])
    differs = (sums > _SIGNIFICANCE * np.sqrt(squares)) & (sums > _LEAST_SHIFT * count)
    depths = (differs[:, :DEPTH] | differs[:, DEPTH:]).cumprod(axis=1).sum(axis=1)
    # A trace of a very bright fill, or of one far below zero, shows deeper in, and on few rays.
    ground = logs[:, -_LAG:].max(axis=1, keepdims=True)
    excess = (logs[:, :DEPTH] - ground) * (ground > np.log(1e-38))
    traces = (excess > _IMPOSSIBLE) | ((depths[:, None] > 0) & (excess > _BRIGHTER))
    deepest = (traces * np.arange(1, DEPTH + 1)).max(axis=1)
    return np.maximum(np.minimum(depths + (depths > 0), DEPTH), deepest)
