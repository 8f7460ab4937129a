"""Where tiles lie. Opens no file and touches no pixel."""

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
    def window(self) -> Window:
        """What the tile gives."""
        (top, bottom, _, _), (left, right, _, _) = self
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
        """The fewest spans whose aligned contexts are at most `side` and two margins long.

        The contexts have one length, once the scene's end is padded to the alignment.
        """
        margin, longest = round_up(margin, alignment), max(side // alignment, 1) * alignment
        _, _, low, high = self.span(self.start, self.stop, margin, alignment)
        inner = round_up(high, alignment) - low - 2 * margin
        if inner <= longest:
            return [Span(self.start, self.stop, low, high)]
        step = round_up(math.ceil(inner / math.ceil(inner / longest)), alignment)
        lows = [*range(low, low + inner - step, step), low + inner - step]
        cuts = [self.start, *(each + margin + step for each in lows[:-1]), self.stop]
        return [
            Span(start, stop, first, min(first + step + 2 * margin, self.size))
            for first, (start, stop) in zip(lows, pairwise(cuts), strict=True)
        ]

    def overlapping(self, side: int, overlap: int, margin: int, alignment: int) -> list[Span]:
        """Spans that run `overlap` into the next, on a grid that is fixed to the scene."""
        starts = range(0, max(self.size - overlap, 1), side)
        return [
            self.span(start, min(start + side + overlap, self.size), margin, alignment)
            for start in starts
            if start < self.stop and start + side + overlap > self.start
        ]

    def span(self, start: int, stop: int, margin: int, alignment: int) -> Span:
        """Some pixels with their aligned context, as far as the scene has any."""
        low = max(start - margin, 0) // alignment * alignment
        return Span(start, stop, low, min(round_up(stop + margin, alignment), self.size))


def round_up(count: int, multiple: int) -> int:
    return count + -count % multiple
