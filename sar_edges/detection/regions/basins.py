"""The watershed of a band of rows: each pixel belongs to the hollow of strength that it drains to.

Where a pixel drains depends only on the strength within CONTEXT pixels. So the basins of the
bands, joined where they drain across a seam, are exactly those of the whole scene.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sar_edges.compiled import kernel
from sar_edges.detection.regions.areas import PixelAreas
from sar_edges.detection.regions.graph import AREA, CHANNELS, PIXELS, Graph
from sar_edges.partition import Runs

CONTEXT = 3  # two rows to smooth, and one to see the slope


@dataclass(frozen=True)
class Slab:
    """A band of rows. `strength` and `valid` have CONTEXT more rows above and below."""

    top: int
    strength: np.ndarray
    valid: np.ndarray
    channels: np.ndarray  # amplitude; NaN where not known
    calibration: np.ndarray | None


class Rim(NamedTuple):
    """The first or last row of a band."""

    labels: np.ndarray
    strength: np.ndarray
    drains: np.ndarray  # whether each pixel drains out of the band


class Basins(NamedTuple):
    """A band's basins, numbered from 1."""

    runs: Runs
    graph: Graph
    first: Rim
    last: Rim


def find_basins(band: Slab, areas: PixelAreas) -> Basins:
    """Divide a band into basins, and measure them and their borders."""
    strength = band.strength[CONTEXT:-CONTEXT]
    width = strength.shape[1]
    lower = _descend(_smooth(band.strength, band.valid))
    drains = lower[0] < 0, lower[-1] >= lower.size
    for row, out in zip((0, len(lower) - 1), drains, strict=True):
        lower[row, out] = row * width + np.flatnonzero(out)
    _follow(lower.ravel(), band.valid[CONTEXT:-CONTEXT].ravel())
    runs = Runs.of(lower)
    count = _renumber(runs.labels, lower.size)

    sums = np.zeros((count, CHANNELS + 2 * len(band.channels)))
    _add_areas(sums, runs.rows, runs.stops, runs.labels, areas.cells, areas.step, band.top)
    for index, amplitude in enumerate(band.channels):
        if band.calibration is not None:
            amplitude = amplitude * np.sqrt(band.calibration[index])
        _add_intensity(sums, CHANNELS + 2 * index, runs.rows, runs.stops, runs.labels, amplitude)
    graph = Graph(sums, *_borders(runs.rows, runs.stops, runs.labels, strength))
    graph.join(graph.pairs[:0])  # adds up the pieces of each border
    first, last = (
        Rim(runs.image(row, row + 1)[0], strength[row].copy(), out)
        for row, out in zip((0, len(lower) - 1), drains, strict=True)
    )
    return Basins(runs, graph, first, last)


@kernel
def _smooth(strength: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """A binomial filter, without which every ripple would be a basin.

    The result has a frame of one pixel round the band, and is infinite where not valid.
    """
    height, width = len(strength) - 4, strength.shape[1]
    smooth = np.empty((height, width + 2), np.float32)
    line = np.empty(width + 4, np.float32)
    four, six, wall = np.float32(4), np.float32(6), np.float32(np.inf)
    for y in range(height):
        for x in range(width):
            near, far = strength[y + 1, x] + strength[y + 3, x], strength[y, x] + strength[y + 4, x]
            line[x + 2] = six * strength[y + 2, x] + four * near + far
        line[0] = line[1] = line[2]
        line[width + 3] = line[width + 2] = line[width + 1]
        for x in range(width):
            total = six * line[x + 2] + four * (line[x + 1] + line[x + 3]) + (line[x] + line[x + 4])
            smooth[y, x + 1] = total if valid[y + 2, x] else wall
        smooth[y, 0] = smooth[y, width + 1] = wall
    return smooth


@kernel
def _descend(framed: np.ndarray) -> np.ndarray:
    """The flat index of the lowest of each pixel and its four neighbours; the first, if tied."""
    height, width = len(framed) - 2, framed.shape[1] - 2
    lower = np.empty((height, width), np.int32)
    for y in range(height):
        for x in range(width):
            least, step = framed[y, x + 1], -width
            value = framed[y + 1, x]
            least, step = (value, -1) if value < least else (least, step)
            value = framed[y + 1, x + 1]
            least, step = (value, 0) if value < least else (least, step)
            value = framed[y + 1, x + 2]
            least, step = (value, 1) if value < least else (least, step)
            step = width if framed[y + 2, x + 1] < least else step
            lower[y, x] = y * width + x + (step if framed[y + 1, x + 1] < np.inf else 0)
    return lower


@kernel
def _follow(lower: np.ndarray, valid: np.ndarray) -> None:
    """Replace each index by that of the end of its path, or by -1 where not valid."""
    size = len(lower)
    for _ in range(2):  # sweeps shorten nearly every path to one step, and have no branch
        for at in range(size):
            lower[at] = lower[np.uint32(lower[at])]
        for back in range(size):
            last = np.uint32(size - 1 - back)
            lower[last] = lower[np.uint32(lower[last])]
    for at in range(size):
        end = lower[at]
        while lower[np.uint32(end)] != end:
            end = lower[np.uint32(end)]
        lower[at] = end if valid[at] else -1


@kernel
def _renumber(ends: np.ndarray, size: int) -> int:
    """Number the basins from 1 as they first appear, in place. Return one more than the last."""
    numbers, count = np.zeros(size + 1, np.int32), 1
    for run in range(len(ends)):
        end = ends[run] + 1
        if end and not numbers[end]:
            numbers[end] = count
            count += 1
        ends[run] = numbers[end]
    return count


@kernel
def _add_areas(
    sums: np.ndarray,
    rows: np.ndarray,
    stops: np.ndarray,
    labels: np.ndarray,
    cells: np.ndarray,
    step: int,
    top: int,
) -> None:
    for y in range(len(rows) - 1):
        start, areas = 0, cells[(top + y) // step]
        for run in range(rows[y], rows[y + 1]):
            length, middle = stops[run] - start, np.uint32(start + stops[run] - 1)
            sums[labels[run], PIXELS] += length
            sums[labels[run], AREA] += length * areas[middle // np.uint32(2 * step)]
            start = stops[run]


@kernel
def _add_intensity(
    sums: np.ndarray,
    column: int,
    rows: np.ndarray,
    stops: np.ndarray,
    labels: np.ndarray,
    amplitude: np.ndarray,
) -> None:
    for y in range(len(rows) - 1):
        start = 0
        for run in range(rows[y], rows[y + 1]):
            total, known = 0.0, 0
            for x in range(start, stops[run]):
                value = np.float64(amplitude[y, np.uint32(x)])
                total += value * value if value == value else 0.0
                known += value == value
            sums[labels[run], column] += total
            sums[labels[run], column + 1] += known
            start = stops[run]


@kernel
def _borders(
    rows: np.ndarray, stops: np.ndarray, labels: np.ndarray, strength: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The straight pieces of border. The side between two pixels has the strength of the higher."""
    pairs = np.empty((3 * len(stops), 2), np.int32)  # only the pages that are written take memory
    borders = np.empty((3 * len(stops), 2), np.float32)
    count = 0
    for y in range(len(rows) - 1):
        for run in range(rows[y], rows[y + 1] - 1):
            x = stops[run]
            pairs[count, 0], pairs[count, 1] = labels[run], labels[run + 1]
            borders[count, 0], borders[count, 1] = 1, max(strength[y, x - 1], strength[y, x])
            count += min(labels[run], labels[run + 1]) > 0
    for y in range(1, len(rows) - 1):
        above, below, start = rows[y - 1], rows[y], 0
        while start < strength.shape[1]:
            one, other, stop = labels[above], labels[below], min(stops[above], stops[below])
            if one != other and min(one, other) > 0:
                total = np.float32(0)
                for x in range(start, stop):
                    total += max(strength[y - 1, np.uint32(x)], strength[y, np.uint32(x)])
                pairs[count, 0], pairs[count, 1] = one, other
                borders[count, 0], borders[count, 1] = stop - start, total
                count += 1
            above, below, start = (
                above + (stops[above] == stop),
                below + (stops[below] == stop),
                stop,
            )
    return pairs[:count], borders[:count]
