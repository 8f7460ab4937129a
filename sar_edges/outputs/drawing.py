"""Drawing edges on another grid. Resampling would break or thicken lines one pixel wide, so each
pair of neighbouring edge pixels is placed on the new grid and joined there."""

from collections.abc import Callable

import numpy as np

from sar_edges.strip import STRONGEST


def redraw(
    framed: np.ndarray, place: Callable[[np.ndarray], np.ndarray]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows, columns and values of a map's edges on another grid.

    `place` takes columns and rows (N, 2) there. The first and last column of the map hold no edge,
    and its first row is only joined to the second.
    """
    places, ends = _neighbour_pairs(framed)
    rows, cols = np.divmod(places, framed.shape[1])
    x, y = np.floor(place(np.column_stack([cols + 0.5, rows + 0.5]))).astype(np.int32).T
    values = framed.ravel()[places]
    start, stop = ends
    dx, dy = x[stop] - x[start], y[stop] - y[start]
    steps = np.maximum(np.abs(dx), np.abs(dy))
    pair, step = enumerate_each(np.maximum(steps - 1, 0))
    along, start, stop = (step + 1) / steps[pair], start[pair], stop[pair]
    return (
        np.concatenate([y, y[start] + np.floor(dy[pair] * along + 0.5).astype(np.int32)]),
        np.concatenate([x, x[start] + np.floor(dx[pair] * along + 0.5).astype(np.int32)]),
        np.concatenate([values, np.maximum(values[start], values[stop])]),
    )


def row_crossings(starts: np.ndarray, stops: np.ndarray, width: int) -> tuple[np.ndarray, ...]:
    """Where segments cross the middle of a row: the segment, the row, and the next column."""
    first, last = np.ceil(starts[:, 1] - 0.5), np.ceil(stops[:, 1] - 0.5)
    segment, step = enumerate_each(np.abs(last - first).astype(np.intp))
    rows = np.minimum(first, last)[segment] + step
    (x, y), (dx, dy) = starts[segment].T, (stops - starts)[segment].T
    cols = np.ceil(x + (rows + 0.5 - y) * dx / dy - 0.5)
    return segment, rows, np.clip(cols, 0, width)


def enumerate_each(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All pairs (i, j) with j below `counts[i]`."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]


def _neighbour_pairs(framed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The flat indices of the edge pixels, and the pairs (2, N) among them to join.

    Corners are joined only where no side neighbour does it.
    """
    stride = framed.shape[1]
    is_edge = (framed - np.uint8(1) < STRONGEST).ravel()
    places = np.flatnonzero(is_edge)
    first = np.searchsorted(places, stride)
    new = places[first:]
    left, above, right = is_edge[new - 1], is_edge[new - stride], is_edge[new + 1]
    joins = {
        1: left,
        stride: above,
        stride + 1: is_edge[new - stride - 1] & ~above & ~left,
        stride - 1: is_edge[new - stride + 1] & ~above & ~right,
    }
    pairs = [
        (first + np.flatnonzero(joined), np.searchsorted(places, new[joined] - back))
        for back, joined in joins.items()
    ]
    return places, np.hstack(pairs)
