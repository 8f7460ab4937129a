"""Edge pixels in the order in which they follow each other, with the brightness on either side.

Edge pixels form a graph. Side neighbours are linked, and corner neighbours unless a side neighbour
joins them already, so a staircase has no branches. Left and right are meant with the column as x
and the row as y.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sar_edges.compiled import kernel
from sar_edges.strip import INVALID, NO_EDGE, STRONGEST

# The columns of `Chains.pixels`. DEGREE counts a pixel's links. LEFT and RIGHT are amplitudes,
# both 0 if either is not known.
COL, ROW, VALUE, DEGREE, LEFT, RIGHT = range(_FIELDS := 6)
_SIDE_REACH = 10  # a side is sampled up to this many pixels from the edge
_TANGENT = 3  # the pixels before and after one that give the edge's direction there
_FRACTION = 16  # bits, in the fixed-point positions along a normal
_STEPS = np.array([(0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1)])
_LOWEST_BIT = np.array([(bits & -bits).bit_length() - 1 for bits in range(256)], np.int8)


@dataclass(frozen=True)
class Chains:
    """Chain `i` is `pixels[starts[i]:starts[i + 1]]`. A loop ends on its first pixel."""

    pixels: np.ndarray  # float32 (pixels, 6)
    starts: np.ndarray  # int64 (chains + 1,)

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def counts(self) -> np.ndarray:
        return np.diff(self.starts)

    @property
    def ends(self) -> np.ndarray:
        """The first pixel of chain `i` at `2 * i`, and its last at `2 * i + 1`."""
        return np.column_stack([self.starts[:-1], self.starts[1:] - 1]).ravel()

    @property
    def closed(self) -> np.ndarray:
        places = self.pixels[self.ends, :2]
        return (places[::2] == places[1::2]).all(axis=1)

    def rearranged(
        self,
        firsts: np.ndarray,
        lasts: np.ndarray,
        backwards: np.ndarray | None = None,
        heads: np.ndarray | None = None,
    ) -> "Chains":
        """New chains made of runs of these pixels, each from a first to a last one.

        `backwards` marks the runs that go against their old chain, whose sides change places.
        `heads` marks those that begin a new chain, which by default all do.
        """
        backwards = np.zeros(len(firsts), bool) if backwards is None else backwards
        starts = np.concatenate([[0], np.cumsum(np.abs(lasts - firsts) + 1)])
        pixels = np.empty((starts[-1], _FIELDS), np.float32)
        _copy_runs(self.pixels, np.ascontiguousarray(firsts), backwards, starts, pixels)
        return Chains(pixels, starts if heads is None else starts[np.append(heads, True)])

    def select(self, wanted: np.ndarray) -> "Chains":
        """The chains that a boolean array marks."""
        return self.rearranged(self.starts[:-1][wanted], self.starts[1:][wanted] - 1)

    def restarted(self, loops: np.ndarray, pixels: np.ndarray) -> "Chains":
        """The chains, of which some loops start at other pixels of theirs."""
        firsts, lasts = self.starts[:-1].copy(), self.starts[1:] - 1
        firsts[loops] = pixels
        moved = pixels > self.starts[loops]
        loops, pixels = loops[moved], pixels[moved]
        return self.rearranged(
            np.insert(firsts, loops + 1, self.starts[loops] + 1),
            np.insert(lasts, loops + 1, pixels),
            heads=np.insert(np.ones(len(self), bool), loops + 1, False),
        )

    @staticmethod
    def concatenate(parts: Sequence["Chains"]) -> "Chains":
        pixels = np.concatenate(
            [np.empty((0, _FIELDS), np.float32), *(part.pixels for part in parts)]
        )
        return Chains(pixels, np.cumsum(np.concatenate([[0], *(part.counts for part in parts)])))


def trace(edges: np.ndarray, amplitude: np.ndarray | None) -> Chains:
    """The chains between the ends and junctions of a map, and its loops.

    The map needs a frame of INVALID pixels.
    """
    places = np.flatnonzero(edges - np.uint8(1) < STRONGEST)
    links, offsets = np.empty(edges.size, np.uint16), _STEPS @ (edges.shape[1], 1)
    count = _link(edges.ravel(), places, offsets, links)
    pixels, starts = np.empty((count, _FIELDS), np.float32), np.zeros(count // 2 + 1, np.int64)
    chains = _walk(edges, places, offsets, links, pixels, starts)
    pixels, starts = pixels[: starts[chains]], starts[: chains + 1]
    if amplitude is not None:
        _sample_sides(edges, amplitude, pixels, starts)
    return Chains(pixels, starts)


def follow(partners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Put chains in order, given for each of their ends the end that it is joined to, or -1.

    Gives the end by which each chain is entered, and which of those begin a line.
    """
    entries, heads = np.empty(len(partners) // 2, np.int64), np.zeros(len(partners) // 2, bool)
    _follow(partners, np.zeros(len(heads), bool), entries, heads)
    return entries, heads


@kernel
def _link(edges: np.ndarray, places: np.ndarray, offsets: np.ndarray, links: np.ndarray) -> int:
    """Note each edge pixel's degree and a bit for each link, and give the sum of the degrees."""
    count = 0
    for index in range(len(places)):
        bits = 0
        for bit in range(8):
            value = edges[np.uint64(places[index] + offsets[bit])]
            bits |= ((value != NO_EDGE) & (value != INVALID)) << bit
        sides = bits & 0x55
        bits &= ~(sides << 1 | sides >> 1 | sides << 7)
        degree = 0
        for bit in range(8):
            degree += bits >> bit & 1
        links[places[index]] = bits | degree << 8
        count += degree
    return count


@kernel
def _walk(
    edges: np.ndarray,
    places: np.ndarray,
    offsets: np.ndarray,
    links: np.ndarray,
    pixels: np.ndarray,
    starts: np.ndarray,
) -> int:
    """Move every link into a chain, and count the chains."""
    chains = count = 0
    for loops in range(2):  # what the chains from ends and junctions leave is loops
        for index in range(len(places)):
            start = places[index]
            while links[start] & 255 and (loops or links[start] >> 8 != 2):
                at, row = start, start // edges.shape[1]
                col, first = start - row * edges.shape[1], count
                while True:
                    pixels[count, COL], pixels[count, ROW] = col, row
                    pixels[count, VALUE] = edges[row, col]
                    pixels[count, DEGREE] = links[at] >> 8
                    pixels[count, LEFT] = pixels[count, RIGHT] = 0
                    count += 1
                    if count > first + 1 and (links[at] >> 8 != 2 or at == start):
                        break
                    bit = _LOWEST_BIT[links[at] & 255]
                    links[at] ^= 1 << bit
                    at, row, col = at + offsets[bit], row + _STEPS[bit, 0], col + _STEPS[bit, 1]
                    links[at] ^= 1 << (bit ^ 4)
                chains += 1
                starts[chains] = count
    return chains


@kernel(fastmath=True)
def _sample_sides(
    edges: np.ndarray, amplitude: np.ndarray, pixels: np.ndarray, starts: np.ndarray
) -> None:
    """Average the intensity along the normal, as far as the next edge or nodata.

    The nearest pixel is part of the transition, so it counts only where there is no other. Pixels
    share a normal in pairs, as the speckle along two would be much the same.
    """
    for chain in range(len(starts) - 1):
        first, last = starts[chain], starts[chain + 1] - 1
        for at in range(first, last + 1, 2):
            behind = at - _TANGENT if at - _TANGENT > first else first
            ahead = at + _TANGENT if at + _TANGENT < last else last
            dx, dy = (
                pixels[behind, ROW] - pixels[ahead, ROW],
                pixels[ahead, COL] - pixels[behind, COL],
            )
            scale = (1 << _FRACTION) / np.sqrt(dx * dx + dy * dy + 1e-9)
            for side in range(LEFT, RIGHT + 1):
                x = np.int64(2 * pixels[at, COL] + 1) << _FRACTION - 1
                y = np.int64(2 * pixels[at, ROW] + 1) << _FRACTION - 1
                across, down = np.int64(dx * scale), np.int64(dy * scale)
                power, count, nearest = 0.0, 0, -1.0
                for step in range(_SIDE_REACH):
                    x, y = x + across, y + down
                    row, col = np.uint64(y >> _FRACTION), np.uint64(x >> _FRACTION)
                    if edges[row, col] == INVALID or (step and edges[row, col] != NO_EDGE):
                        break
                    sample = np.float64(amplitude[row, col])
                    if step:
                        power, count = power + sample * sample, count + 1
                    else:
                        nearest = sample
                if not count and nearest < 0:
                    pixels[at, LEFT] = 0
                    break
                pixels[at, side] = np.sqrt(power / count) if count else nearest
                scale = -scale
            if at < last:
                pixels[at + 1, LEFT], pixels[at + 1, RIGHT] = pixels[at, LEFT], pixels[at, RIGHT]


@kernel
def _copy_runs(
    source: np.ndarray,
    firsts: np.ndarray,
    backwards: np.ndarray,
    starts: np.ndarray,
    target: np.ndarray,
) -> None:
    for run in range(len(firsts)):
        at, swap = firsts[run], np.int64(backwards[run])
        for index in range(starts[run], starts[run + 1]):
            for column in range(LEFT):
                target[index, column] = source[at, column]
            target[index, LEFT] = source[at, LEFT + swap]
            target[index, RIGHT] = source[at, RIGHT - swap]
            at += 1 - 2 * swap


@kernel
def _follow(partners: np.ndarray, seen: np.ndarray, entries: np.ndarray, heads: np.ndarray) -> None:
    count = 0
    for loops in range(2):  # what the lines from free ends leave is loops
        for start in range(len(partners)):
            if not seen[start >> 1] and (loops or partners[start] < 0):
                end, heads[count] = start, True
                while end >= 0 and not seen[end >> 1]:
                    seen[end >> 1], entries[count] = True, end
                    end, count = partners[end ^ 1], count + 1
