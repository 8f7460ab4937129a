"""Running a function over the tiles of an image that arrives, and leaves, a few rows at a time."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sar_edges.detection.tiling import Span, Tile
from sar_edges.window import Window

Planes = dict[str, np.ndarray]  # images of one size, whose last two axes are rows and columns


@dataclass(frozen=True)
class Chunk:
    """Some rows of the planes, and where they lie in the scene."""

    window: Window
    planes: Planes


def cut(chunks: Sequence[Chunk], window: Window) -> Planes:
    """The planes under a window. They are views if one chunk holds them all."""
    pieces = [
        {
            name: plane[..., *part.within(chunk.window).slices]
            for name, plane in chunk.planes.items()
        }
        for chunk in chunks
        if (part := chunk.window.intersection(window))
    ]
    if len(pieces) == 1:
        return pieces[0]
    return {name: np.concatenate([piece[name] for piece in pieces], -2) for name in pieces[0]}


def bands(chunks: Iterable[Chunk], spans: Sequence[Span]) -> Iterator[tuple[Span, list[Chunk]]]:
    """For each span of rows, the chunks that hold its context. No other chunk is kept."""
    source, bottom = iter(chunks), spans[0].low
    held: list[Chunk] = []
    for span in spans:
        held = [rest for chunk in held if (rest := _from_row(chunk, span.low))]
        while bottom < span.high:
            held.append(next(source))
            bottom = held[-1].window.row + held[-1].window.height
        yield span, held


def _from_row(chunk: Chunk, row: int) -> Chunk | None:
    """The rows from `row` on. The lesser part is copied, so that the others can be freed."""
    rest = chunk.window.intersection(chunk.window._replace(row=max(row, chunk.window.row)))
    if rest is None:
        return None
    if rest.height > chunk.window.height // 2:
        return chunk
    return Chunk(rest, {name: plane.copy() for name, plane in cut([chunk], rest).items()})


def map_tiles(
    function: Callable[[Tile, Planes], Planes],
    chunks: Iterable[Chunk],
    rows: Sequence[Span],
    columns: Sequence[Span],
    dtypes: dict[str, Any],
    workers: int,
) -> Generator[Chunk, None, None]:
    """Apply `function` to each tile's context, and yield the cores of its planes, band by band.

    While the workers compute one band, the caller's thread hands on the last and reads the next.
    With no workers, all is done in the caller's thread.
    """

    def fill(output: Chunk, held: list[Chunk], tile: Tile) -> None:
        results = function(tile, cut(held, tile.context))
        place = slice(tile.columns.start - output.window.col, tile.columns.stop - output.window.col)
        for name, plane in output.planes.items():
            plane[..., place] = results[name][..., *tile.core]

    def start(span: Span, held: list[Chunk]) -> tuple[Chunk, Iterator[None]]:
        left, right = columns[0].start, columns[-1].stop
        window = Window(left, span.start, right - left, span.stop - span.start)
        output = Chunk(window, {name: _empty(window, dtypes[name]) for name in dtypes})
        tiles = [Tile(span, each) for each in columns]
        return output, (pool.map if workers else map)(partial(fill, output, held), tiles)

    def finish() -> Chunk:
        output, jobs = running.pop(0)
        list(jobs)
        return output

    pool = ThreadPoolExecutor(max(workers, 1))
    running = []
    try:
        for band in bands(chunks, rows):
            running.append(start(*band))
            del band  # so that its rows are freed as soon as its tiles are done
            if len(running) > (1 if workers else 0):
                yield finish()
        while running:
            yield finish()
    finally:
        pool.shutdown(cancel_futures=True)


def _empty(window: Window, dtype: Any) -> np.ndarray:
    kind, *depth = dtype if isinstance(dtype, tuple) else (dtype,)
    return np.empty((*depth, *window.shape), kind)
