"""Tracing the outlines of labels, simplified so that neighbours still share their boundary.

An outline follows the sides of pixels, and is cut into arcs where three or more meet. Each arc is
straightened as far as it can be while every pixel's centre stays on its own side. Arcs then
cannot cross, so the polygons are valid, and they hold exactly the centres of their pixels. Both
neighbours straighten an arc in the same direction, and so get the same points.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sar_edges.compiled import kernel
from sar_edges.partition import NOT_VALID, Runs, components

BATCH_RUNS = 100_000
LONGEST_SEGMENT = 64  # in sides of pixels
CLEARANCE = 0.05  # from a pixel's centre, in pixels
# Steps east, south, west and north, and the pixel on the right of each, from the corner before it.
_STEPS = np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])
_RIGHT = np.array([(0, 0), (-1, 0), (-1, -1), (0, -1)])


class Rings(NamedTuple):
    """Closed rings, in order of label. Each connected part has its shell first, then its holes."""

    points: np.ndarray  # float64 (points, 2): columns and rows
    starts: np.ndarray  # (rings + 1,)
    parts: np.ndarray  # (rings,)
    labels: np.ndarray  # (rings,)


class Outlines:
    """The outlines of an image's positive labels, to be traced in batches of whole labels."""

    def __init__(self, runs: Runs, longest: int) -> None:
        """No segment stands for more than `longest` sides of pixels."""
        self._runs, self._longest = runs, longest
        self._rows = np.repeat(np.arange(runs.shape[0], dtype=np.int32), np.diff(runs.rows))
        self._parts = np.where(runs.labels > 0, self._connected() + 1, runs.labels)
        order = np.flatnonzero(runs.labels > 0)
        keys = runs.labels[order].astype(np.int64) << 32 | self._parts[order]
        self._order = order[np.argsort(keys, kind="stable")]
        self._traced = np.zeros(len(runs.labels), bool)

    def batches(self) -> Iterator[np.ndarray]:
        """The runs of a few labels at a time."""
        labels, start = self._runs.labels[self._order], 0
        while start < len(labels):
            last = labels[min(start + BATCH_RUNS, len(labels) - 1)]
            stop = int(np.searchsorted(labels, last, "right"))
            yield self._order[start:stop]
            start = stop

    def trace(self, batch: np.ndarray) -> Rings:
        """The rings of a batch. Any thread may call it, once for each batch."""
        image = self._runs.rows, self._runs.stops, self._parts
        points, starts, firsts = _trace(image, batch, self._rows, self._traced, self._longest)
        return Rings(points.reshape(-1, 2), starts, self._parts[firsts], self._runs.labels[firsts])

    def _connected(self) -> np.ndarray:
        """Number the runs that are joined through the sides of pixels."""
        labels, (height, width) = self._runs.labels, self._runs.shape
        stops = self._rows.astype(np.int64) * width + self._runs.stops
        starts = np.r_[0, stops[:-1]]
        pairs = []
        for step in (-width, width):  # where two runs overlap, one of them starts
            one = np.flatnonzero((starts + step >= 0) & (starts + step < height * width))
            other = np.searchsorted(stops, starts[one] + step, "right")
            alike = labels[one] == labels[other]
            pairs.append(np.column_stack([one[alike], other[alike]]).astype(np.int32))
        return components(len(labels), np.concatenate(pairs))


_Image = tuple[np.ndarray, np.ndarray, np.ndarray]  # the fields of `Runs`


@kernel
def _trace(
    image: _Image, batch: np.ndarray, rows: np.ndarray, traced: np.ndarray, longest: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The points, starts and first runs of the rings that pass the left ends of some runs."""
    recent = image[0][:-1].copy()
    ring = np.empty((1024, 4), np.int32)
    points, starts, firsts = [0.0][:0], [0], [0][:0]
    for run in batch:
        if traced[run]:
            continue
        ring, count = _walk(image, recent, run, rows[run], traced, ring)
        first = start = _first_junction(ring, count)
        while start < first + count:
            stop = start + 1
            while stop < first + count and not ring[stop % count, 3]:
                stop += 1
            _add_arc(points, ring[:count], start, stop, image[2][run], longest)
            start = stop
        points.append(float(ring[first, 0]))
        points.append(float(ring[first, 1]))
        starts.append(len(points) // 2)
        firsts.append(run)
    return np.array(points), np.array(starts), np.array(firsts)


@kernel
def _walk(
    image: _Image, recent: np.ndarray, run: int, row: int, traced: np.ndarray, ring: np.ndarray
) -> tuple[np.ndarray, int]:
    """Go round from a run's left end, with its label on the right, and count the corners.

    Each corner fills a row of `ring`, which grows if it must: x, y, the label on the left of the
    next side, and whether it is a junction.
    """
    rows, stops, labels = image
    own, width = labels[run], stops[-1]
    x0, y0 = 0 if run == rows[row] else stops[run - 1], row
    beside = labels[run - 1] if x0 else NOT_VALID
    x, y, heading, count = x0, y0, 3, 0
    while count == 0 or not (x == x0 and y == y0 and heading == 3):
        left = right = NOT_VALID
        for side in range(2):  # the two pixels ahead
            way = (heading + 3 * side) % 4
            col, line = x + _RIGHT[way, 0], y + _RIGHT[way, 1]
            label = NOT_VALID
            if 0 <= col < width and 0 <= line < len(recent):
                at = recent[line]
                if stops[at] <= col or (at > rows[line] and stops[at - 1] > col):
                    at = recent[line] = _find(stops, rows[line], rows[line + 1], at, col)
                label = labels[at]
            left, right = label, left
        junction = (left != beside) + (left != right) + (right != own) > 1
        # Where the label meets itself at a corner, a left turn keeps the ring from touching itself.
        if left == own:
            heading = (heading + 3) % 4
        elif right == own:
            beside = left
        else:
            heading, beside = (heading + 1) % 4, right
        if count == len(ring):
            ring = np.concatenate((ring, ring))
        ring[count, 0], ring[count, 1], ring[count, 2], ring[count, 3] = x, y, beside, junction
        count += 1
        x, y = x + _STEPS[heading, 0], y + _STEPS[heading, 1]
        if heading == 3:
            traced[_find(stops, rows[y], rows[y + 1], recent[y], x)] = True
    return ring, count


@kernel
def _find(stops: np.ndarray, low: int, high: int, guess: int, col: int) -> int:
    """The run of a row that holds a column. It is mostly beside the last that was asked for."""
    if guess - 2 >= low and stops[guess - 2] <= col:
        low = guess - 1
    if guess + 1 < high and stops[guess + 1] > col:
        high = guess + 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if stops[middle] <= col else (low, middle)
    return low


@kernel
def _first_junction(ring: np.ndarray, count: int) -> int:
    """A ring without a junction starts at its top left corner, from inside and outside alike."""
    best = 0
    for at in range(count):
        if ring[at, 3]:
            return at
        if (ring[at, 1], ring[at, 0]) < (ring[best, 1], ring[best, 0]):
            best = at
    return best


@kernel
def _add_arc(
    points: list[float], ring: np.ndarray, start: int, stop: int, own: int, longest: int
) -> None:
    """Append the points of the arc between two corners of a ring, but for the last."""
    count, beside, sides = len(ring), ring[start % len(ring), 2], stop - start
    points.append(float(ring[start % count, 0]))
    points.append(float(ring[start % count, 1]))
    if beside == NOT_VALID:  # the outline of the valid ground is kept as it is
        for at in range(start + 1, stop):
            before, after = (at - 1) % count, (at + 1) % count
            turns = ring[before, 0] != ring[after, 0] and ring[before, 1] != ring[after, 1]
            if turns or (at - start) % longest == 0:
                points.append(float(ring[at % count, 0]))
                points.append(float(ring[at % count, 1]))
        return
    origin, step = (start, 1) if own > beside else (stop, -1)
    first, done = len(points), 0
    x, y = float(ring[origin % count, 0]), float(ring[origin % count, 1])
    while True:
        done, x, y = _farthest(ring, origin, step, sides, done, x, y, longest)
        if done > sides:
            break
        points.append(x)
        points.append(y)
    if step < 0:
        for pair in range((len(points) - first) // 4):
            for axis in range(2):
                one, other = first + 2 * pair + axis, len(points) - 2 * pair - 2 + axis
                points[one], points[other] = points[other], points[one]


@kernel
def _farthest(
    ring: np.ndarray,
    origin: int,
    step: int,
    sides: int,
    done: int,
    x: float,
    y: float,
    longest: int,
) -> tuple[int, float, float]:
    """The last point of an arc that a segment from (x, y) reaches between the pixels' centres.

    Point `i` is the middle of side `i`, counted from 1; the point after those is the arc's end.
    The directions that pass every side so far lie between `left` and `right`.
    """
    best, count = (done, x, y), len(ring)
    left = right = (0.0, 0.0)
    at = (origin + step * done) % count
    for index in range(done + 1, min(done + longest, sides + 1) + 1):
        after = at + step if index <= sides else at
        after = 0 if after == count else count - 1 if after < 0 else after
        dx, dy = ring[after, 0] - ring[at, 0], ring[after, 1] - ring[at, 1]
        u, v = ring[at, 0] + dx / 2 - x, ring[at, 1] + dy / 2 - y
        if left[0] * v >= left[1] * u and right[0] * v <= right[1] * u:
            best = index, x + u, y + v
        across, down = (0.5 - CLEARANCE) * dy, (0.5 - CLEARANCE) * dx
        if left[0] * (v - down) >= left[1] * (u + across):
            left = u + across, v - down
        if right[0] * (v + down) <= right[1] * (u - across):
            right = u - across, v + down
        if left[0] * right[1] < left[1] * right[0]:
            break
        at = after
    return best
