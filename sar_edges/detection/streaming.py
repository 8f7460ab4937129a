"""Running a function over the tiles of an image that arrives, and leaves, in blocks."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from sar_edges.detection.tiling import Span, Tile
from sar_edges.window import Window

Planes = dict[str, np.ndarray]  # images of one size, whose last two axes are rows and columns


class Block(NamedTuple):
    """A piece of the planes, and where it lies in the scene. Blocks come in reading order."""

    window: Window
    planes: Planes


def cut(blocks: Sequence[Block], window: Window, name: str) -> np.ndarray:
    """One plane under a window, as a contiguous array that must not be changed."""
    whole = None
    for place, planes in blocks:
        if part := place.intersection(window):
            piece = planes[name][..., *part.within(place).slices]
            if part == window:
                return np.require(piece, requirements=["C", "W"])
            if whole is None:
                whole = np.empty((*piece.shape[:-2], *window.shape), piece.dtype)
            whole[..., *part.within(window).slices] = piece
    assert whole is not None
    return whole


def map_tiles(
    function: Callable[[Tile, list[Block]], Planes],
    blocks: Iterable[Block],
    rows: Sequence[Span],
    columns: Sequence[Span],
    workers: int,
    backlog: int,
    reach: int = 0,
) -> Generator[Block, None, None]:
    """Yield what `function` makes of each tile and the blocks within `reach` of its context.

    A block is dropped when its last tile is done, and the next is drawn once the unfinished tiles
    and the waiting rows hold fewer than `backlog` pixels. So one band is read in the room that the
    last one leaves. With no workers, all is done in the caller's thread.
    """
    source, width = iter(blocks), columns[-1].stop - columns[0].start
    held: list[Block] = []
    running: deque[tuple[Window, Future[Planes]]] = deque()
    pool, bottom, pending = ThreadPoolExecutor(max(workers, 1)), rows[0].low, 0

    def finished(room: float) -> Generator[Block, None, None]:
        nonlocal pending
        while running and (pending > room or running[0][1].done()):
            window, future = running.popleft()
            pending -= window.width * window.height
            yield Block(window, future.result())

    try:
        for index, span in enumerate(rows):
            last = rows[index - 1].high + reach if index else span.high
            while bottom < span.high + reach:
                yield from finished(backlog - max(bottom - last, 0) * width)
                if (block := next(source, None)) is None:
                    break
                held.append(block)
                if block.window.col + block.window.width >= columns[-1].high:
                    bottom = block.window.row + block.window.height
            for tile in (Tile(span, each) for each in columns):
                left, right = tile.columns.low - reach, tile.columns.high + reach
                near = [b for b in held if left - b.window.width < b.window.col < right]
                if workers:
                    running.append((tile.window, pool.submit(function, tile, near)))
                    pending += tile.window.width * tile.window.height
                else:
                    yield Block(tile.window, function(tile, near))
            top = rows[index + 1].low - reach if index + 1 < len(rows) else bottom
            held = [block for block in held if block.window.row + block.window.height > top]
        yield from finished(-1)
    finally:
        pool.shutdown(cancel_futures=True)
