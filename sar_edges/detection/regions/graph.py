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
            np.log10(np.maximum(means, 1e-90, out=means), out=means)
        return np.multiply(means, 10, out=means)

    def join(self, pairs: np.ndarray) -> np.ndarray:
        """Make one region of each pair, and return every old region's new number."""
        numbers = components(len(self), pairs)
        self.sums = self.sums[: _add_rows(self.sums, numbers)]
        kept = _contract(self.pairs, self.borders, numbers, len(self))
        self.pairs, self.borders = self.pairs[:kept], self.borders[:kept]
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
def _add_rows(rows: np.ndarray, numbers: np.ndarray) -> int:
    """Sum the rows in place by their new numbers, none of which is above the old. Count them."""
    count = 0
    for row in range(len(rows)):
        number = numbers[row]
        for column in range(rows.shape[1]):
            rows[number, column] = rows[row, column] + (
                rows[number, column] if number < count else 0
            )
        count = max(count, number + 1)
    return count


@kernel
def _contract(pairs: np.ndarray, borders: np.ndarray, numbers: np.ndarray, count: int) -> int:
    """Leave in place one border for each pair of renumbered regions that touch, and count them."""
    latest = np.zeros(count, np.int32)  # each region's borders with higher ones are linked,
    earlier = np.empty(len(pairs) + 1, np.int32)  # by their places counted from 1
    for index in range(len(pairs)):
        one, other = numbers[pairs[index, 0]], numbers[pairs[index, 1]]
        pairs[index, 0], pairs[index, 1] = min(one, other), max(one, other)
        if one != other:
            earlier[index + 1], latest[min(one, other)] = latest[min(one, other)], index + 1
    met = np.zeros(count, np.int32)  # the place of the last border that was kept with each region
    for region in range(count):
        place = latest[region]
        while place:
            other, twin = pairs[place - 1, 1], met[pairs[place - 1, 1]]
            if twin and pairs[twin - 1, 0] == region:
                borders[twin - 1, LENGTH] += borders[place - 1, LENGTH]
                borders[twin - 1, STRENGTH] += borders[place - 1, STRENGTH]
                pairs[place - 1, 1] = region
            else:
                met[other] = place
            place = earlier[place]
    kept = 0
    for index in range(len(pairs)):
        for column in range(2):
            pairs[kept, column], borders[kept, column] = (
                pairs[index, column],
                borders[index, column],
            )
        kept += pairs[index, 0] != pairs[index, 1]
    return kept
