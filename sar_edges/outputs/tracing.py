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
MAX_WAITING = 1_000_000  # pixels of unfinished lines; beyond it the longer ones are cut
_CALIBRATED_ROWS = 3  # of each row of tiles; the tables change very little from row to row


@dataclass(frozen=True)
class _Parts:
    """Parts of lines, each with its step out of its tile where its line goes on."""

    chains: Chains
    is_open: np.ndarray  # for each end, whether it is such a step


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
    is_whole = np.logical_and.reduceat(_inside(lines, tile), lines.starts[:-1])
    others, loops = lines.select(~is_whole), np.flatnonzero(loops[~is_whole])
    outside = np.flatnonzero(~_inside(others, tile))
    others = others.restarted(loops, outside[np.searchsorted(outside, others.starts[loops])])

    inside, starts, lasts = _inside(others, tile), others.starts[:-1], others.starts[1:] - 1
    enters, leaves = inside & ~np.roll(inside, 1), inside & ~np.roll(inside, -1)
    enters[starts] = leaves[lasts] = False
    begins, stops = enters.copy(), leaves.copy()
    begins[starts], stops[lasts] = inside[starts], inside[lasts]
    first, last = np.flatnonzero(begins), np.flatnonzero(stops)
    parts = others.rearranged(first - enters[first], last + leaves[last])
    return lines.select(is_whole), _Parts(
        parts, np.column_stack([enters[first], leaves[last]]).ravel()
    )


def _inside(lines: Chains, tile: Window) -> np.ndarray:
    cols, rows = lines.pixels[:, COL] - tile.col, lines.pixels[:, ROW] - tile.row
    return (rows >= 0) & (rows < tile.height) & (cols >= 0) & (cols < tile.width)


def _stitch(batches: Sequence[_Parts], bottom: int) -> tuple[Chains, _Parts]:
    """Join parts: the lines that are whole above the row `bottom`, and those that go on below."""
    parts = Chains.concatenate([batch.chains for batch in batches])
    is_open, ends = np.concatenate([batch.is_open for batch in batches]), parts.ends
    inward, going = np.tile([1, -1], len(parts)), np.flatnonzero(is_open)
    there, here = (parts.pixels[at[going], :2].astype(np.int64) for at in (ends, ends + inward))
    _, one, other = np.intersect1d(_step(here, there), _step(there, here), return_indices=True)
    partners = np.full(len(ends), -1)
    partners[going[one]] = going[other]

    entries, heads = follow(partners)
    exits, tails = entries ^ 1, np.roll(heads, -1)
    # Parts overlap by their last step. A line keeps that of its last part, which closes a loop.
    firsts = ends[entries] + inward[entries] * (partners[entries] >= 0)
    lasts = ends[exits] + inward[exits] * ~tails
    lines = parts.rearranged(firsts, lasts, entries % 2 == 1, heads)
    outer = np.column_stack([entries[heads], exits[tails]])
    below = is_open[outer] & (parts.pixels[ends[outer], ROW] >= bottom)
    waits = below.any(axis=1)
    if lines.counts[waits].sum() > MAX_WAITING:
        waits &= lines.counts < lines.counts[waits].mean()
    return lines.select(~waits), _Parts(lines.select(waits), below[waits].ravel())


def _step(start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """A number for each step from a pixel to its neighbour."""
    return (start @ (1, 1 << 24)) * 9 + (stop - start + 1) @ (1, 3)
