"""Many lines in flat arrays, and their simplification."""

from dataclasses import dataclass, replace

import numpy as np
from numba import njit


@dataclass(frozen=True)
class Polylines:
    """Line `i` is `points[starts[i]:starts[i + 1]]`, which holds two points or more."""

    points: np.ndarray  # float64 (points, 2): x and y, or column and row
    starts: np.ndarray  # int64 (lines + 1,)
    strength: np.ndarray  # float64 (lines,)

    def __len__(self) -> int:
        return len(self.strength)

    @property
    def counts(self) -> np.ndarray:
        return np.diff(self.starts)

    @property
    def joined(self) -> np.ndarray:
        """For each point but the last, whether the next is on the same line."""
        joined = np.ones(len(self.points) - 1, bool)
        joined[self.starts[1:-1] - 1] = False
        return joined

    def total(self, steps: np.ndarray) -> np.ndarray:
        """Each line's sum of a quantity given between all consecutive points."""
        return np.add.reduceat(np.where(self.joined, steps, 0), self.starts[:-1])

    def select(self, wanted: np.ndarray) -> "Polylines":
        """The lines that a boolean array marks."""
        counts = self.counts
        points = np.compress(np.repeat(wanted, counts), self.points, axis=0)
        return Polylines(points, np.r_[0, np.cumsum(counts[wanted])], self.strength[wanted])

    def simplified(self, plane: np.ndarray, tolerance: float, longest: int) -> "Polylines":
        """Drop the points that, placed at `plane`, lie within `tolerance` of what is left.

        Ends stay, so lines still meet at junctions. No segment replaces over `longest` steps.
        """
        kept = _douglas_peucker(plane, self.starts, tolerance, longest)
        return replace(self, points=self.points[kept], starts=np.searchsorted(kept, self.starts))


@njit(cache=True, nogil=True)
def _douglas_peucker(
    points: np.ndarray, starts: np.ndarray, tolerance: float, longest: int
) -> np.ndarray:
    kept = np.empty(len(points), np.int64)
    ends = np.empty(longest + 1, np.int64)  # a stack of the points known to stay
    count = 0
    for line in range(len(starts) - 1):
        first, final = starts[line], starts[line + 1] - 1
        kept[count] = first
        count += 1
        depth = 0
        while first < final:
            if depth == 0:
                ends[0], depth = min(final, first + longest), 1
            farthest = _farthest(points, first, ends[depth - 1], tolerance)
            if farthest < 0:
                depth -= 1
                kept[count] = first = ends[depth]
                count += 1
            else:
                ends[depth] = farthest
                depth += 1
    return kept[:count]


@njit(inline="always")
def _farthest(points: np.ndarray, first: int, last: int, tolerance: float) -> int:
    """The point farthest from the segment between two others, or -1 if all are near enough."""
    x0, y0 = points[first, 0], points[first, 1]
    dx, dy = points[last, 0] - x0, points[last, 1] - y0
    scale = 1 / max(dx * dx + dy * dy, 1e-30)  # the ends of a loop coincide
    farthest, worst = -1, tolerance * tolerance
    for at in range(first + 1, last):
        x, y = points[at, 0] - x0, points[at, 1] - y0
        along = min(max((x * dx + y * dy) * scale, 0.0), 1.0)
        distance = (x - along * dx) ** 2 + (y - along * dy) ** 2
        if distance > worst:
            farthest, worst = at, distance
    return farthest
