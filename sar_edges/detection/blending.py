"""Seamless strength from networks that see the whole of each tile.

Global pooling, normalisation or attention gives neighbouring tiles slightly different answers.
The tiles overlap, and each fades out as the next fades in.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from sar_edges.detection.streaming import Chunk, bands, cut
from sar_edges.detection.tiles import TileDetector
from sar_edges.detection.tiling import Span, Tile
from sar_edges.window import Window


def blend(
    detector: TileDetector, chunks: Iterable[Chunk], rows: Sequence[Span], columns: Sequence[Span]
) -> Iterator[Chunk]:
    """Yield the chunks' planes with `strength` added, over the overlapping spans."""
    left, width = columns[0].start, columns[-1].stop - columns[0].start
    carried = np.zeros((0, width), np.float32)
    for index, (span, held) in enumerate(bands(chunks, rows)):
        band = np.zeros((span.stop - span.start, width), np.float32)
        for place, across in enumerate(columns):
            tile = Tile(span, across)
            strength = detector.strength(**cut(held, tile.context))[tile.core]
            band[:, across.start - left : across.stop - left] += strength * _fade(columns, place)
        band *= _fade(rows, index)[:, None]
        band[: len(carried)] += carried
        done = (rows[index + 1].start if index + 1 < len(rows) else span.stop) - span.start
        window, carried = Window(left, span.start, width, done), band[done:]
        yield Chunk(window, {**cut(held, window), "strength": np.minimum(band[:done], 1)})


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
