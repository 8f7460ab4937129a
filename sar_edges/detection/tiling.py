"""Where tiles lie, and how large they are. Opens no file and touches no pixel."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from sar_edges.window import Window


class Span(NamedTuple):
    """A tile along one axis: it gives the pixels `start` to `stop`, and reads `low` to `high`."""

    start: int
    stop: int
    low: int
    high: int

    @property
    def core(self) -> slice:
        """What the tile gives, within what it reads."""
        return slice(self.start - self.low, self.stop - self.low)


class Tile(NamedTuple):
    rows: Span
    columns: Span

    @property
    def context(self) -> Window:
        """What the tile reads."""
        (_, _, top, bottom), (_, _, left, right) = self
        return Window(left, top, right - left, bottom - top)

    @property
    def core(self) -> tuple[slice, slice]:
        return self.rows.core, self.columns.core


@dataclass(frozen=True)
class Axis:
    """The pixels `start` to `stop` that are wanted, of the `size` that the scene has."""

    start: int
    stop: int
    size: int

    def __len__(self) -> int:
        return self.stop - self.start

    def grown(self, reach: int) -> "Axis":
        return Axis(max(self.start - reach, 0), min(self.stop + reach, self.size), self.size)

    def split(self, side: int, margin: int, alignment: int = 1) -> list[Span]:
        """The fewest even spans of at most about `side`, whose contexts are aligned."""
        first = self.start // alignment
        cells = math.ceil(self.stop / alignment) - first
        count = math.ceil(cells / max(side // alignment, 1))
        cuts = [(first + cells * index // count) * alignment for index in range(1, count)]
        bounds = [self.start, *cuts, self.stop]
        return [self._span(*ends, margin, alignment) for ends in pairwise(bounds)]

    def overlapping(self, side: int, overlap: int, margin: int, alignment: int) -> list[Span]:
        """Spans that run `overlap` into the next, on a grid that is fixed to the scene."""
        starts = range(0, max(self.size - overlap, 1), side)
        return [
            self._span(start, min(start + side + overlap, self.size), margin, alignment)
            for start in starts
            if start < self.stop and start + side + overlap > self.start
        ]

    def _span(self, start: int, stop: int, margin: int, alignment: int) -> Span:
        low = max(start - margin, 0) // alignment * alignment
        return Span(start, stop, low, min(round_up(stop + margin, alignment), self.size))


def round_up(count: int, multiple: int) -> int:
    return count + -count % multiple


def tile_shape(pixels: int, band_rows: int, margin: int) -> tuple[int, int]:
    """The rows and columns of a tile that reads about `pixels`, in a band of at most `band_rows`.

    A square wastes the least on margins. Where the band is too low for one, the tile is wider.
    """
    least = max(margin, 32)
    rows = max(min(math.isqrt(pixels) - 2 * margin, band_rows), least)
    return rows, max(pixels // (rows + 2 * margin) - 2 * margin, least)
