"""Regions and the borders between them, and joining them."""

from dataclasses import dataclass, field

import numpy as np

from sar_edges.compiled import kernel
from sar_edges.partition import components

# The columns of `Graph.sums`. After them each channel has two: intensity and known pixels.
PIXELS, AREA, CHANNELS = range(3)
# The columns of `Graph.borders`.
LENGTH, STRENGTH = range(2)


@dataclass
class Graph:
    """Every number is a sum, so joining regions only adds. Region 0 is all that is not valid."""

    sums: np.ndarray  # float64 (regions, columns)
    pairs: np.ndarray  # int32 (borders, 2): the regions on either side; never region 0
    borders: np.ndarray  # float32 (borders, 2), over the sides of pixels
    _joins: list[np.ndarray] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.sums)

    @property
    def db(self) -> np.ndarray:
        """Each region's mean intensity in each channel; NaN where it has no known pixel."""
        with np.errstate(divide="ignore", invalid="ignore"):
            means = self.sums[:, CHANNELS::2] / self.sums[:, CHANNELS + 1 :: 2]
            return 10 * np.log10(np.maximum(means, 1e-90, out=means), out=means)

    def join(self, pairs: np.ndarray) -> np.ndarray:
        """Make one region of each pair, and return every old region's new number."""
        numbers = components(len(self), pairs)
        self.sums = _add_rows(self.sums, numbers, numbers.max() + 1)
        self.pairs, self.borders = _contract(self.pairs, self.borders, numbers, len(self))
        self._joins.append(numbers)
        return numbers

    def owners(self) -> np.ndarray:
        """The region to which each of the first regions now belongs."""
        owners = np.arange(len(self), dtype=np.int32)
        for numbers in reversed(self._joins):
            owners = owners[numbers]
        return owners

    def around(self, column: int) -> np.ndarray:
        """Each region's sum of a column of `borders`."""
        return np.bincount(self.pairs.ravel(), self.borders[:, column].repeat(2), len(self))


@kernel
def _add_rows(rows: np.ndarray, numbers: np.ndarray, count: int) -> np.ndarray:
    sums = np.zeros((count, rows.shape[1]))
    for row in range(len(rows)):
        for column in range(rows.shape[1]):
            sums[numbers[row], column] += rows[row, column]
    return sums


@kernel
def _contract(
    pairs: np.ndarray, borders: np.ndarray, numbers: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """One border for each pair of renumbered regions that touch."""
    starts = np.zeros(count + 2, np.int64)  # a counting sort by the lower number
    for index in range(len(pairs)):
        one, other = numbers[pairs[index, 0]], numbers[pairs[index, 1]]
        starts[min(one, other) + 2] += one != other
    for region in range(count):
        starts[region + 2] += starts[region + 1]
    new_pairs = np.empty((starts[-1], 2), np.int32)
    new_borders = np.empty((starts[-1], 2), np.float32)
    for index in range(len(pairs)):
        one, other = numbers[pairs[index, 0]], numbers[pairs[index, 1]]
        if one != other:
            at = starts[min(one, other) + 1]
            starts[min(one, other) + 1] += 1
            new_pairs[at, 1] = max(one, other)
            new_borders[at, 0], new_borders[at, 1] = borders[index, 0], borders[index, 1]
    after = np.zeros(count, np.int64)  # one past the place of the last border with each region
    kept = 0
    for region in range(count):
        first = kept
        for index in range(starts[region], starts[region + 1]):
            other, length, total = new_pairs[index, 1], new_borders[index, 0], new_borders[index, 1]
            if after[other] > first:
                new_borders[after[other] - 1, 0] += length
                new_borders[after[other] - 1, 1] += total
            else:
                new_pairs[kept, 0], new_pairs[kept, 1] = region, other
                new_borders[kept, 0], new_borders[kept, 1] = length, total
                after[other] = kept = kept + 1
    return new_pairs[:kept], new_borders[:kept]
