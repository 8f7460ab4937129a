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
_SIGNIFICANCE = 4  # standard errors


def find_fringes(
    amplitude: np.ndarray, known: np.ndarray, areas: np.ndarray, outside: np.ndarray
) -> np.ndarray:
    """The fringes of `outside`, judged along the outline of `areas`, which contain it."""
    fringes = np.zeros(areas.shape, bool)
    height, width = areas.shape
    for stride, size in ((1, width), (width, height)):
        first, steps = _rays(areas.reshape(-1), stride, size)
        if len(first) <= _SIGNIFICANCE**2:
            continue
        rays = first[:, None] + steps[:, None] * np.arange(_RAY)
        on_ground = (known.take(rays) & ~areas.take(rays)).all(axis=1)
        cells = np.divmod(first, width)[0] // ALIGNMENT, first % width // ALIGNMENT
        depths = _depths(amplitude.take(rays), on_ground, cells) * outside.take(first - steps)
        fringes.put(rays[np.arange(_RAY) < depths[:, None]], True)
    return fringes


def _rays(areas: np.ndarray, stride: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The first pixel and the step of each ray along one axis, as indices into the flat image."""
    before = np.flatnonzero(areas[:-stride] != areas[stride:])
    forwards = areas[before]
    first, at = before + stride * forwards, before // stride % size
    fits = np.where(forwards, at + _RAY < size, (at >= _RAY - 1) & (at < size - 1))
    return first[fits], np.where(forwards, stride, -stride)[fits]


def _depths(rays: np.ndarray, on_ground: np.ndarray, cells: tuple[np.ndarray, ...]) -> np.ndarray:
    """For each ray, how many of its first pixels are blended."""
    logs = np.log(np.maximum(rays, 1e-38, dtype=float))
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
    return (differs[:, :DEPTH] | differs[:, DEPTH:]).cumprod(axis=1).sum(axis=1)
