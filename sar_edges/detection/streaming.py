"""Running a function over the tiles of an image that arrives, and leaves, in blocks."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from sar_edges.detection.tiling import Span, Tile
from sar_edges.window import Window

Planes = dict[str, np.ndarray]  # images of one size, whose last two axes are rows and columns


class Block(NamedTuple):
    """A piece of the planes, and where it lies in the scene. Blocks come in reading order."""

    window: Window
    planes: Planes


class Int16Pairs:
    """A plane of complex64 whole numbers in half the memory. Slicing gives complex64 again."""

    def __init__(self, parts: np.ndarray) -> None:
        self._pairs = parts.view(np.int32)

    @classmethod
    def of(cls, samples: np.ndarray) -> Any:
        """The samples packed, or a copy of them if that would change any."""
        exact = samples.view(np.float32)
        with np.errstate(invalid="ignore"):
            parts = exact.astype(np.int16, order="C")
        return cls(parts) if (parts == exact).all() else samples.copy()

    def __getitem__(self, index: Any) -> np.ndarray:
        return self._pairs[index].view(np.int16).astype(np.float32).view(np.complex64)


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
    """Yield what `function` makes of each tile and the blocks in its context or within `reach`.

    A block is dropped when its last tile is done, and the next is drawn once the unfinished tiles
    and the waiting rows hold fewer than `backlog` pixels. So one band is read in the room that the
    last one leaves. With no workers, all is done in the caller's thread.
    """
    source, width = iter(blocks), columns[-1].stop - columns[0].start
    held: list[Block] = []
    tops = [min(span.low, span.start - reach) for span in rows]
    bottoms = [max(span.high, span.stop + reach) for span in rows]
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
            while bottom < bottoms[index]:
                waiting = max(bottom - bottoms[max(index - 1, 0)], 0) * width
                yield from finished(backlog - waiting)
                if (block := next(source, None)) is None:
                    break
                held.append(block)
                if block.window.col + block.window.width >= columns[-1].high:
                    bottom = block.window.row + block.window.height
            for across in columns:
                left = min(across.low, across.start - reach)
                right = max(across.high, across.stop + reach)
                near = [b for b in held if left - b.window.width < b.window.col < right]
                tile = Tile(span, across)
                if workers:
                    running.append((tile.window, pool.submit(function, tile, near)))
                    pending += tile.window.width * tile.window.height
                else:
                    yield Block(tile.window, function(tile, near))
            if index + 1 < len(rows):
                held = [rest for block in held if (rest := _from_row(block, tops[index + 1]))]
        yield from finished(-1)
    finally:
        pool.shutdown(cancel_futures=True)


def _from_row(block: Block, row: int) -> Block | None:
    """A block from a row on. A small rest is copied, so that the other rows can be freed."""
    dropped, height = row - block.window.row, block.window.height
    if dropped >= height:
        return None
    if dropped < 128 or height - dropped > 160:
        return block
    window = block.window._replace(row=row, height=height - dropped)
    return Block(
        window, {name: plane[..., dropped:, :].copy() for name, plane in block.planes.items()}
    )
