"""From edge pixels to chains of pixels, a block of rows at a time.

Edge pixels form a graph. Side neighbours are linked, and corner neighbours unless a side neighbour
joins them already, so a staircase is one chain. A chain runs between two pixels that do not have
two links (ends and junctions), or is a loop. Chains that touch the newest row wait for the next.
"""

from collections.abc import Callable

import numpy as np
from numba import njit

from sar_edges.outputs.blocks import RowBlocks
from sar_edges.outputs.polylines import Polylines
from sar_edges.strip import STRONGEST

BLOCK_HEIGHT = 256
MAX_WAITING = 1_000_000  # pixels of unfinished chains; beyond it they are cut, to bound memory

# A node's columns. Its degree goes on counting the links that were traced and removed.
_ROW, _COL, _VALUE, _DEGREE, _LINKS, _FIELDS = 0, 1, 2, 3, 4, 8
_NONE = -1


class Tracer(RowBlocks):
    """Takes rows of an edge map, and hands on finished chains as the centres of their pixels."""

    def __init__(self, shape: tuple[int, int], consume: Callable[[Polylines], None]) -> None:
        super().__init__(shape, BLOCK_HEIGHT, self._trace)
        self._height, self._emit = shape[0], consume
        self._row = 0
        self._waiting = np.empty((0, _FIELDS), np.int32)

    def _trace(self, block: np.ndarray) -> None:
        pixels = np.flatnonzero(block - np.uint8(1) < STRONGEST)
        nodes = _grow(self._waiting, block, pixels, self._row)
        self._row += len(block)
        open_row = self._row - 1 if self._row < self._height else _NONE
        points, starts, values = _take_chains(nodes, open_row, len(self._waiting) > MAX_WAITING)
        self._waiting = _remaining(nodes, open_row)
        if len(values):
            self._emit(Polylines(points, starts, (values - 1) / (STRONGEST - 1)))


@njit(cache=True, nogil=True)
def _grow(waiting: np.ndarray, block: np.ndarray, pixels: np.ndarray, top: int) -> np.ndarray:
    """Append a block's edge pixels to the graph, which is kept in row-major order."""
    width = block.shape[1]
    nodes = np.full((len(waiting) + len(pixels), _FIELDS), _NONE, np.int32)
    node_at = np.full((2, width + 2), _NONE, np.int32)  # of two rows; older entries are stale
    for node in range(len(waiting)):
        for column in range(_FIELDS):
            nodes[node, column] = waiting[node, column]
        node_at[waiting[node, _ROW] & 1, waiting[node, _COL] + 1] = node
    row, previous_row_start, row_start = top - 1, 0, len(waiting)
    while row_start and waiting[row_start - 1, _ROW] == row:
        row_start -= 1
    for index in range(len(pixels)):
        node = len(waiting) + index
        while pixels[index] >= (row + 1 - top) * width:
            row, previous_row_start, row_start = row + 1, row_start, node
        col = pixels[index] - (row - top) * width
        nodes[node, _ROW], nodes[node, _COL] = row, col
        nodes[node, _VALUE], nodes[node, _DEGREE] = block[row - top, col], 0
        here, above = row & 1, ~row & 1
        node_at[here, col + 1] = node
        has_left = node_at[here, col] >= row_start
        has_right = col + 1 < width and 0 < block[row - top, col + 1] <= STRONGEST
        if has_left:
            _link(nodes, node, node - 1)
        if node_at[above, col + 1] >= previous_row_start:
            _link(nodes, node, node_at[above, col + 1])
            continue
        if not has_left and node_at[above, col] >= previous_row_start:
            _link(nodes, node, node_at[above, col])
        if not has_right and node_at[above, col + 2] >= previous_row_start:
            _link(nodes, node, node_at[above, col + 2])
    return nodes


@njit(cache=True, nogil=True)
def _take_chains(
    nodes: np.ndarray, open_row: int, cut: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Remove the finished chains from the graph; give their points, starts and mean values."""
    unfinished = np.zeros(len(nodes), np.bool_)
    links = 0
    for node in range(len(nodes)):
        links += nodes[node, _DEGREE]
        if nodes[node, _ROW] == open_row:
            if cut:
                nodes[node, _DEGREE] += 3  # now a junction, whatever is linked to it later
            else:
                _mark_unfinished(nodes, node, unfinished)
    points = np.empty((links, 2))
    starts, values = np.zeros(links // 2 + 1, np.int64), np.empty(links // 2)
    count = 0
    for loops in (False, True):  # what remains after the open chains is loops
        for node in range(len(nodes)):
            if unfinished[node] or (nodes[node, _DEGREE] == 2) != loops:
                continue
            for slot in range(_LINKS, _FIELDS):
                ahead = nodes[node, slot]
                if ahead != _NONE and not unfinished[ahead]:
                    starts[count + 1], values[count] = _take(
                        nodes, node, ahead, points, starts[count]
                    )
                    count += 1
    return points[: starts[count]], starts[: count + 1], values[:count]


@njit(inline="always")
def _mark_unfinished(nodes: np.ndarray, start: int, unfinished: np.ndarray) -> None:
    """Mark a pixel of the newest row, and the chains from it up to their ends."""
    unfinished[start] = True
    for slot in range(_LINKS, _FIELDS):
        behind, node = start, nodes[start, slot]
        while node != _NONE and nodes[node, _DEGREE] == 2 and not unfinished[node]:
            unfinished[node] = True
            behind, node = node, _onward(nodes, node, behind)


@njit(inline="always")
def _take(
    nodes: np.ndarray, start: int, ahead: int, points: np.ndarray, first: int
) -> tuple[int, float]:
    """Move one chain into `points` from `first` on; give its end there, and its mean value."""
    node, end, total = start, first, 0
    while True:
        points[end, 0], points[end, 1] = nodes[node, _COL] + 0.5, nodes[node, _ROW] + 0.5
        end += 1
        if end > first + 1 and node == start:
            return end, total / (end - first - 1)
        total += nodes[node, _VALUE]
        if ahead == _NONE:
            return end, total / (end - first)
        _relink(nodes, node, ahead, _NONE)
        _relink(nodes, ahead, node, _NONE)
        node = ahead
        ahead = _onward(nodes, node, _NONE) if nodes[node, _DEGREE] == 2 else _NONE


@njit(cache=True, nogil=True)
def _remaining(nodes: np.ndarray, open_row: int) -> np.ndarray:
    """The graph without the nodes that are done with."""
    renumbered = np.empty(len(nodes), np.int32)
    count = 0
    for node in range(len(nodes)):
        if nodes[node, _ROW] == open_row or _onward(nodes, node, _NONE) != _NONE:
            renumbered[node] = count
            for column in range(_FIELDS):
                nodes[count, column] = nodes[node, column]
            count += 1
    for node in range(count):
        for slot in range(_LINKS, _FIELDS):
            if nodes[node, slot] != _NONE:
                nodes[node, slot] = renumbered[nodes[node, slot]]
    return nodes[:count].copy()


@njit(inline="always")
def _onward(nodes: np.ndarray, node: int, behind: int) -> int:
    """A neighbour other than `behind`, if there is one."""
    onward = _NONE
    for slot in range(_LINKS, _FIELDS):
        onward = max(onward, _NONE if nodes[node, slot] == behind else nodes[node, slot])
    return onward


@njit(inline="always")
def _link(nodes: np.ndarray, one: int, other: int) -> None:
    _relink(nodes, one, _NONE, other)
    _relink(nodes, other, _NONE, one)
    nodes[one, _DEGREE] += 1
    nodes[other, _DEGREE] += 1


@njit(inline="always")
def _relink(nodes: np.ndarray, node: int, old: int, new: int) -> None:
    for slot in range(_LINKS, _FIELDS):
        if nodes[node, slot] == old:
            nodes[node, slot] = new
            break
