"""Many lines in flat arrays, and their simplification."""

from dataclasses import dataclass

import numpy as np

from sar_edges.compiled import kernel


@dataclass(frozen=True)
class Polylines:
    """Line `i` is `points[starts[i]:starts[i + 1]]`, which holds two points or more."""

    points: np.ndarray  # float64 (points, 2): x and y, or column and row
    starts: np.ndarray  # int64 (lines + 1,)

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def counts(self) -> np.ndarray:
        return np.diff(self.starts)

    @property
    def owners(self) -> np.ndarray:
        """The line of each point."""
        return np.repeat(np.arange(len(self)), self.counts)

    @property
    def bounds(self) -> np.ndarray:
        """The least x and y of each line, then the greatest."""
        extremes = np.minimum, np.maximum
        return np.hstack([extreme.reduceat(self.points, self.starts[:-1]) for extreme in extremes])

    def total(self, steps: np.ndarray) -> np.ndarray:
        """Each line's sum of a quantity given between all consecutive points."""
        steps = steps.astype(float)
        steps[self.starts[1:-1] - 1] = 0
        return np.add.reduceat(steps, self.starts[:-1])

    def reversed(self, wanted: np.ndarray) -> "Polylines":
        """The lines, of which those that a boolean array marks run the other way."""
        mirrors = np.repeat(wanted * (self.starts[:-1] + self.starts[1:] - 1), self.counts)
        order = np.abs(mirrors - np.arange(len(self.points)))
        return Polylines(np.take(self.points, order, axis=0), self.starts)

    def select(self, wanted: np.ndarray) -> "Polylines":
        """The lines that a boolean array marks."""
        counts = self.counts
        points = np.compress(np.repeat(wanted, counts), self.points, axis=0)
        return Polylines(points, np.r_[0, np.cumsum(counts[wanted])])

    def simplified(
        self, plane: np.ndarray, fixed: np.ndarray, tolerance: float, longest: int
    ) -> "Polylines":
        """Drop the points that, placed at `plane`, lie within `tolerance` of what is left.

        The points that `fixed` marks stay, as do ends. No segment replaces over `longest` steps.
        """
        kept = fixed.copy()
        kept[self.starts[:-1]] = kept[self.starts[1:] - 1] = True
        _douglas_peucker(plane, self.starts, tolerance, longest, kept)
        places = np.flatnonzero(kept)
        return Polylines(np.take(self.points, places, axis=0), np.searchsorted(places, self.starts))


@kernel(fastmath=True)
def _douglas_peucker(
    points: np.ndarray, starts: np.ndarray, tolerance: float, longest: int, kept: np.ndarray
) -> None:
    """Mark more points as kept, until every other is near the segment that replaces it."""
    for line in range(len(starts) - 1):
        first = starts[line]
        while first < starts[line + 1] - 1:
            last = first + 1
            while not kept[last] and last < first + longest:
                last += 1
            kept[last] = True
            x0, y0 = points[first, 0], points[first, 1]
            dx, dy = points[last, 0] - x0, points[last, 1] - y0
            scale = 1 / (dx * dx + dy * dy + 1e-30)  # the ends of a loop coincide
            farthest, worst = -1, tolerance * tolerance
            for at in range(first + 1, last):
                x, y = points[at, 0] - x0, points[at, 1] - y0
                along = (x * dx + y * dy) * scale
                along = 0.0 if along < 0 else 1.0 if along > 1 else along
                x, y = x - along * dx, y - along * dy
                if x * x + y * y > worst:
                    farthest, worst = at, x * x + y * y
            if farthest < 0:
                first = last
            else:
                kept[farthest] = True
