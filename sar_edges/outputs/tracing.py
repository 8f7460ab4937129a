"""From strips to whole lines of pixels, in bounded memory.

Tiles are traced in threads, each with a margin in which it sees how its lines go on. A line that
leaves a tile is stitched to its other parts later, by the step with which it leaves. The tiles lie
on a fixed grid, so the heights of the strips do not matter.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Generic

import numpy as np

from sar_edges.outputs.chains import COL, LEFT, ROW, Chains, follow, trace
from sar_edges.outputs.junctions import join
from sar_edges.outputs.workers import InOrder, Result, Workers
from sar_edges.scenes import Scene
from sar_edges.strip import INVALID, Strip
from sar_edges.window import Window

TILE_ROWS, TILE_COLUMNS = 256, 8192
MARGIN = 24
MAX_WAITING = 1_000_000  # pixels of unfinished lines; beyond it they are cut, to bound memory
_CALIBRATED_ROWS = 3  # of each row of tiles; the tables change very little from row to row
_NOWHERE = -1


@dataclass(frozen=True)
class _Parts:
    """Parts of lines, and for each end the column and row to which its line goes on."""

    chains: Chains
    onward: np.ndarray  # int64 (2 * chains, 2); _NOWHERE where the line ends


class Tracer(Generic[Result]):
    """Takes strips. Batches of whole lines go to `work`, in threads, and its results to `consume`.

    Their pixels count from the corner of the scene's window, and their sides are calibrated.
    """

    def __init__(
        self,
        scene: Scene,
        workers: Workers,
        work: Callable[[Chains], Result | None],
        consume: Callable[[Result], None],
    ) -> None:
        self._scene, self._work, self._consume = scene, work, consume
        self._height, width = scene.window.shape
        self._columns = np.linspace(0, width, -(-width // TILE_COLUMNS) + 1).astype(int).tolist()
        self._tasks = InOrder(workers, self._collect, ahead=len(self._columns) - 1)
        self._strips: list[Strip] = []
        self._top = 0
        self._waiting: list[_Parts] = []

    def add(self, strip: Strip) -> None:
        self._strips.append(Strip(strip.row, strip.edges, amplitude=strip.amplitude))
        arrived = strip.row + strip.height
        while self._top < arrived >= min(self._top + TILE_ROWS + MARGIN, self._height):
            rows = min(TILE_ROWS, self._height - self._top)
            gains = self._gains(rows)
            for left, right in pairwise(self._columns):
                tile = Window(left, self._top, right - left, rows)
                self._tasks.submit(self._trace, tuple(self._strips), tile, gains)
            self._top += rows
            self._strips = [s for s in self._strips if s.row + s.height > self._top - MARGIN]

    def finish(self) -> None:
        self._tasks.finish()

    def _gains(self, rows: int) -> np.ndarray | None:
        """For each column of the next tiles, the factor that calibrates amplitude."""
        window = self._scene.window
        if not self._scene.unit_amplitudes:
            return None
        lowest = np.concatenate([strip.edges.min(axis=1) for strip in self._strips])
        valid = np.flatnonzero(lowest[self._top - self._strips[0].row :][:rows] != INVALID)
        if not len(valid):
            return None
        chosen = valid[np.linspace(0, len(valid) - 1, _CALIBRATED_ROWS, dtype=int)] + self._top
        lines = [window._replace(row=window.row + row, height=1) for row in chosen.tolist()]
        factors = np.vstack([self._scene.calibration(line)[:, 0] for line in lines])  # type: ignore[index]
        counts = np.count_nonzero(factors, axis=0)
        known = np.flatnonzero(counts)
        means = factors.sum(axis=0)[known] / counts[known]
        return np.sqrt(np.interp(np.arange(window.width), known, means), dtype=np.float32)

    def _trace(
        self, strips: Sequence[Strip], tile: Window, gains: np.ndarray | None
    ) -> tuple[Window, Result | None, _Parts]:
        col, row, width, height = tile
        grown = Window(col - MARGIN, row - MARGIN, width + 2 * MARGIN, height + 2 * MARGIN)
        context = grown.intersection(Window(0, 0, self._columns[-1], self._height)) or tile
        edges, amplitude = _framed(strips, context)
        lines, loops = join(trace(edges, amplitude), edges.shape)
        lines.pixels[:, COL] += context.col - 1
        lines.pixels[:, ROW] += context.row - 1
        if gains is not None:
            lines.pixels[:, LEFT:] *= gains[lines.pixels[:, COL].astype(np.intp), None]
        whole, parts = _clip(lines, loops, tile)
        return tile, self._work(whole) if len(whole) else None, parts

    def _collect(self, traced: tuple[Window, Result | None, _Parts]) -> None:
        tile, result, parts = traced
        if result is not None:
            self._consume(result)
        self._waiting.append(parts)
        if tile.col + tile.width == self._columns[-1]:
            whole, waiting = _stitch(self._waiting, tile.row + tile.height)
            self._waiting = [waiting]
            if len(whole) and (result := self._work(whole)) is not None:
                self._consume(result)


def _framed(strips: Sequence[Strip], window: Window) -> tuple[np.ndarray, np.ndarray | None]:
    """The edges under a window in a frame of INVALID, and the amplitude if every strip has it."""
    edges = np.empty((window.height + 2, window.width + 2), np.uint8)
    edges[[0, -1]] = edges[:, [0, -1]] = INVALID
    amplitude = np.empty(edges.shape, np.float32)
    for strip in strips:
        held = Window(0, strip.row, strip.edges.shape[1], strip.height)
        if part := held.intersection(window):
            source, target = part.within(held).slices, part.within(window).slices
            edges[1:-1, 1:-1][target] = strip.edges[source]
            if strip.amplitude is not None:
                amplitude[1:-1, 1:-1][target] = strip.amplitude[source]
    return edges, amplitude if all(strip.amplitude is not None for strip in strips) else None


def _clip(lines: Chains, loops: np.ndarray, tile: Window) -> tuple[Chains, _Parts]:
    """The lines that lie wholly in a tile, and its parts of the others."""
    cols, rows = lines.pixels[:, COL], lines.pixels[:, ROW]
    inside = (rows >= tile.row) & (rows < tile.row + tile.height)
    inside &= (cols >= tile.col) & (cols < tile.col + tile.width)
    starts, lasts = lines.starts[:-1], lines.starts[1:] - 1
    whole = np.logical_and.reduceat(inside, starts)
    inside &= np.repeat(~whole, lines.counts)
    inside[lasts[loops]] = False  # a loop's last pixel is its first, to which its last part leads

    begins, stops = inside.copy(), inside.copy()
    begins[1:] &= ~inside[:-1]
    stops[:-1] &= ~inside[1:]
    begins[starts], stops[lasts] = inside[starts], inside[lasts]
    first, last = np.flatnonzero(begins), np.flatnonzero(stops)
    line = np.searchsorted(starts, first, "right") - 1
    before = np.where(first > starts[line], first, np.where(loops[line], lasts[line], 0)) - 1
    after = np.where(last < lasts[line], last + 1, -1)
    beyond = np.column_stack([before, after]).reshape(-1, 1)
    onward = np.where(beyond < 0, _NOWHERE, lines.pixels[beyond[:, 0], :2].astype(np.int64))
    return lines.select(whole), _Parts(lines.rearranged(first, last), onward)


def _stitch(batches: Sequence[_Parts], bottom: int) -> tuple[Chains, _Parts]:
    """Join parts: the lines that are whole above the row `bottom`, and those that go on below."""
    parts = Chains.concatenate([batch.chains for batch in batches])
    onward, ends = np.concatenate([batch.onward for batch in batches]), parts.ends
    here = parts.pixels[ends, :2].astype(np.int64)
    going = np.flatnonzero(onward[:, ROW] != _NOWHERE)
    leaving, arriving = _step(here[going], onward[going]), _step(onward[going], here[going])
    _, one, other = np.intersect1d(leaving, arriving, return_indices=True)
    partners = np.full(len(ends), -1)
    partners[going[one]] = going[other]

    entries, heads = follow(partners)
    tails = np.roll(heads, -1)
    outer = np.column_stack([entries[heads], entries[tails] ^ 1])
    below = onward[outer, ROW] >= bottom
    waits = below.any(axis=1)
    lines = parts.rearranged(ends[entries], ends[entries ^ 1], entries % 2 == 1, heads)
    if lines.counts[waits].sum() > MAX_WAITING:
        waits[:] = False
    whole = ~waits & (lines.counts > 1)
    still = np.where(below[..., None], onward[outer], _NOWHERE)[waits].reshape(-1, 2)
    closed = _closed(lines.select(whole), partners[outer[whole, 0]] >= 0)
    return closed, _Parts(lines.select(waits), still)


def _step(start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """A number for each step from a pixel to its neighbour."""
    return (start @ (1, 1 << 24)) * 9 + (stop - start + 1) @ (1, 3)


def _closed(lines: Chains, loops: np.ndarray) -> Chains:
    """The lines, of which the loops have their first pixel again at the end."""
    firsts, after = lines.starts[:-1], np.flatnonzero(loops) + 1
    return lines.rearranged(
        np.insert(firsts, after, firsts[loops]),
        np.insert(lines.starts[1:] - 1, after, firsts[loops]),
        heads=np.insert(np.ones(len(lines), bool), after, False),
    )
