"""Seamless strength from networks that see the whole of each tile.

Global pooling, normalisation or attention gives neighbouring tiles slightly different answers.
The tiles overlap, and each fades out as the next fades in.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from sar_edges.detection.streaming import Block, cut
from sar_edges.detection.tiling import Span
from sar_edges.window import Window


def blend(tiles: Iterator[Block], rows: Sequence[Span], columns: Sequence[Span]) -> Iterator[Block]:
    """Join the blocks of overlapping spans into whole rows, with their `strength` blended."""
    left, width = columns[0].start, columns[-1].stop - columns[0].start
    carried = np.zeros((0, width), np.float32)
    for index, span in enumerate(rows):
        band = np.zeros((span.stop - span.start, width), np.float32)
        blocks = list(islice(tiles, len(columns)))
        for place, (across, block) in enumerate(zip(columns, blocks, strict=True)):
            faded = block.planes.pop("strength") * _fade(columns, place)
            band[:, across.start - left : across.stop - left] += faded
        band *= _fade(rows, index)[:, None]
        band[: len(carried)] += carried
        done = (rows[index + 1].start if index + 1 < len(rows) else span.stop) - span.start
        window, carried = Window(left, span.start, width, done), band[done:]
        planes = {name: cut(blocks, window, name) for name in blocks[0].planes}
        yield Block(window, {**planes, "strength": np.minimum(band[:done], 1)})


def _fade(spans: Sequence[Span], index: int) -> np.ndarray:
    """A span's weights. Where two spans overlap, theirs add up to 1."""
    span = spans[index]
    weights = np.ones(span.stop - span.start, np.float32)
    if index > 0:
        overlap = spans[index - 1].stop - span.start
        weights[:overlap] = (np.arange(overlap) + 0.5) / overlap
    if index + 1 < len(spans):
        overlap = span.stop - spans[index + 1].start
        weights[-overlap:] = (np.arange(overlap, 0, -1) - 0.5) / overlap
    return weights
