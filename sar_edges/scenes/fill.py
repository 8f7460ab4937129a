"""Telling fill from ground that has the same value.

A pixel is "empty" if it is nodata, zero or one of its band's fill values. Fill is a large
connected area of such pixels. Dark water that was clipped or rounded to that value is one too, but
has specks of other values scattered through it. Specks are counted in cells of a fixed grid.
"""

import numpy as np

from sar_edges.compiled import kernel
from sar_edges.window import Window

LEAST_EXTENT = 12  # pixels, along either axis; half will do from the image's border
REACH = 104  # pixels of context that decide whether a pixel is fill or a fringe
ALIGNMENT = 16  # that context starts on a multiple of this
_CELL = 8
_SPECK_REACH, _DENSITY_REACH = 7, 10  # cells
_SPECK_SIZE = 4  # pixels
_STRAIGHT_RUN = 64  # a power of two
_RINGING = 3  # pixels from fill within which resampling leaves more zeros
_RINGING_SPECKS = 8
_DIRECTIONS = (1, 0), (-1, 0), (1, 1), (-1, 1)  # step and axis
_MISSING_SPECKS = 16  # where so many were to be expected and there is none, it is not ground


def large_areas(empty: np.ndarray, window: Window, shape: tuple[int, int]) -> np.ndarray:
    """The empty pixels of a window that lie in large areas. It overwrites `empty`."""
    col, row, width, height = window
    sides = row == 0, row + height == shape[0], col == 0, col + width == shape[1]
    erase_small(empty, LEAST_EXTENT, sides)
    return empty


def erase_small(mask: np.ndarray, least: int, borders: tuple[bool, ...] = (False,) * 4) -> None:
    """Clear the 8-connected areas that span fewer than `least` rows and columns.

    `borders` says whether the top, bottom, left and right are the image's own.
    """
    line, (height, width) = mask.reshape(-1), mask.shape
    changes = np.empty(line.size + 1, bool)
    np.not_equal(line[1:], line[:-1], out=changes[1:-1])
    changes[:-1:width] = changes[-1] = True  # runs end with their row
    cuts = np.flatnonzero(changes)
    kept = line[cuts[:-1]]
    starts, stops = cuts[:-1][kept], cuts[1:][kept]
    rows = starts // width
    boxes = np.column_stack([-rows, rows + 1, rows * width - starts, stops - rows * width])
    boxes += (boxes == (0, height, 0, width)) * np.array(borders) * (least // 2)
    _erase_small(line, starts, stops, rows, width, boxes, np.arange(len(starts)), least)


@kernel
def _erase_small(
    line: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    rows: np.ndarray,
    width: int,
    boxes: np.ndarray,
    parents: np.ndarray,
    least: int,
) -> None:
    """Union-find over runs. A box is (−top, bottom, −left, right), so that joining is a maximum."""
    first = 0
    for run in range(len(starts)):
        while first < run and (rows[first] < rows[run] - 1 or stops[first] + width < starts[run]):
            first += 1
        above = first
        while rows[above] < rows[run] and starts[above] + width <= stops[run]:
            root = above
            while parents[root] != root:
                parents[root] = parents[parents[root]]
                root = parents[root]
            parents[root] = run
            for side in range(4):
                if boxes[root, side] > boxes[run, side]:
                    boxes[run, side] = boxes[root, side]
            above += 1
    for run in range(len(starts) - 1, -1, -1):  # a parent always comes after its children
        root = parents[run] = parents[parents[run]]
        if boxes[root, 0] + boxes[root, 1] < least and boxes[root, 2] + boxes[root, 3] < least:
            for index in range(starts[run], stops[run]):
                line[index] = False


def without_dark_ground(areas: np.ndarray, empty: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The part of the large empty areas that is nodata or fill."""
    flat = empty & known
    if not (flat & areas).any():
        return areas
    specks = _specks(flat, empty, flank=1)
    if specks.sum() < 2:
        return areas
    nearby = box_sums(specks, _DENSITY_REACH)
    enclosed = _specks(flat, empty, flank=3)
    # Ringing leaves a few specks too, but only along the outline.
    offshore = enclosed * (box_sums(_cell_counts(~empty), 1) < _CELL**2)
    clipped = (box_sums(offshore, _SPECK_REACH) > 1) | (
        box_sums(enclosed, _SPECK_REACH) > _RINGING_SPECKS
    )
    for radius in (2, 4):  # where specks are dense, they vouch only for what is close to them
        expected = nearby * ((2 * radius + 1) / (2 * _DENSITY_REACH + 1)) ** 2
        clipped &= (box_sums(specks, radius) > 0) | (expected < _MISSING_SPECKS / 2)
    # Among scattered zeros, a winding area comes by chance, but a long straight run does not.
    straight = _continued(_in_straight_runs(empty), empty)
    for step, axis in _DIRECTIONS * _RINGING:
        straight |= _shifted(straight, step, axis)
    fill = ~_pixels(nearby > 1, flat.shape) | (straight & ~_pixels(clipped, flat.shape))
    if clipped.any():
        fill |= _beside_clipped_ground(empty, specks) & straight
    return areas & (fill | ~known)


def _specks(flat: np.ndarray, empty: np.ndarray, flank: int) -> np.ndarray:
    """For each cell, how many small spots have `flank` flat pixels on all four sides."""
    corners = ~empty  # the upper left pixel of each spot
    for axis in (0, 1):
        flanks = flat
        for distance in range(1, flank):
            flanks = flanks & _shifted(flat, -distance, axis)
        after = [_shifted(flanks, -size, axis) for size in range(1, _SPECK_SIZE + 1)]
        corners &= _shifted(flanks, flank, axis) & (after[0] | after[1] | after[2] | after[3])
    return _cell_counts(corners)


def _beside_clipped_ground(empty: np.ndarray, specks: np.ndarray) -> np.ndarray:
    """Blocks that are too solid for the specks around them, continued straight up to those."""
    data, ones = _cell_counts(~empty), np.ones_like(specks)
    solid = np.zeros(specks.shape, bool)
    for radius in (1, 2):
        inner, outer = box_sums(ones, radius), box_sums(ones, 2 * radius + 1)
        expected = box_sums(specks, 2 * radius + 1) * inner / np.maximum(outer - inner, 1)
        solid |= box_sums((box_sums(data, radius) == 0) & (expected >= _MISSING_SPECKS), radius) > 0
    return _continued(_pixels(solid, empty.shape), empty)


def _continued(seeds: np.ndarray, empty: np.ndarray) -> np.ndarray:
    """The seeds, and the empty pixels that follow them for a short way along rows and columns."""
    fill = seeds
    for step, axis in _DIRECTIONS if seeds.any() else ():
        front = seeds
        for _ in range(2 * _CELL):
            front = _shifted(front, step, axis) & empty
            fill = fill | front
    return fill


def _in_straight_runs(mask: np.ndarray) -> np.ndarray:
    found = np.zeros_like(mask)
    steps = [2**power for power in range(_STRAIGHT_RUN.bit_length() - 1)]
    for axis in (0, 1):
        runs = mask.copy()
        for step in steps:
            runs &= _shifted(runs, step, axis)
        for step in steps:
            runs |= _shifted(runs, -step, axis)
        found |= runs
    return found


def _shifted(mask: np.ndarray, step: int, axis: int) -> np.ndarray:
    """A mask moved down or to the right, with False moving in."""
    moved = np.zeros_like(mask)
    source, target = (mask.T, moved.T) if axis else (mask, moved)
    if step > 0:
        target[step:] = source[:-step]
    else:
        target[:step] = source[-step:]
    return moved


def _cell_counts(mask: np.ndarray) -> np.ndarray:
    rows, cols = (-(-size // _CELL) for size in mask.shape)
    y, x = np.divmod(np.flatnonzero(mask), mask.shape[1])
    return np.bincount(y // _CELL * cols + x // _CELL, minlength=rows * cols).reshape(rows, cols)


def _pixels(cells: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return cells.repeat(_CELL, 1).repeat(_CELL, 0)[: shape[0], : shape[1]]


def box_sums(cells: np.ndarray, radius: int) -> np.ndarray:
    """For each cell of the first two axes, the sum over those within `radius` of it."""
    for axis in (0, 1):
        totals = np.insert(cells.cumsum(axis), 0, 0, axis)
        at = np.arange(cells.shape[axis])
        first, stop = (totals.take(at + step, axis, mode="clip") for step in (-radius, radius + 1))
        cells = stop - first
    return cells
