"""Choosing the tiles and threads of a job, to be fast within a limited amount of memory."""

import math
from dataclasses import dataclass

from sar_edges.detection.predictors import Predictor
from sar_edges.detection.tiling import Axis, Span, round_up
from sar_edges.linking import LINK_REACH
from sar_edges.machine import free_memory

MIB = 2**20
# The memory for the rows in flight and two cores' tiles, and the most pixels that may be computed
# for each one given. The next is taken if margins would waste more.
BUDGETS = (
    (480 * MIB, 1.6),
    (400 * MIB, 3.5),  # less, since the reads and strips of so wide a scene take more
    (700 * MIB, 2.5),
    (1400 * MIB, 2.5),
    (3000 * MIB, math.inf),
)
CORE_BYTES = 96 * MIB  # for each further core
TILE_BYTES = 12  # for a pixel of a tile, on top of its samples and the predictor's own
AMPLE_WASTE = 1.12  # smaller tiles stay in the cache, and share the work more evenly
TILE_PIXELS = 4_000_000  # the most, unless the margin is long


@dataclass(frozen=True)
class Layout:
    """Spans of tiles, how many tiles run at once, and how many threads may share one."""

    rows: list[Span]
    columns: list[Span]
    workers: int
    threads: int

    @property
    def waste(self) -> float:
        """The pixels that are computed for each one that is given."""
        return math.prod(
            sum(span.high - span.low for span in spans) / (spans[-1].stop - spans[0].start)
            for spans in (self.rows, self.columns)
        )

    @property
    def backlog(self) -> int:
        """The pixels that may be unfinished: a band, and enough more to keep the workers busy."""
        height, width = (
            max(span.stop - span.start for span in spans) for spans in (self.rows, self.columns)
        )
        return height * (self.columns[-1].stop - self.columns[0].start + (self.workers + 1) * width)


def lay_out(
    predictor: Predictor,
    margin: int,
    area: tuple[Axis, Axis],
    *,
    tile: int | None,
    threads: int,
    sample_bytes: int,
    result_bytes: int,
) -> Layout:
    """Cover an area with tiles. A pixel is held as `sample_bytes`, and leaves `result_bytes`."""
    alignment, (rows, columns) = predictor.alignment, area
    margin = round_up(margin, alignment)
    if predictor.blended_side:
        overlap = 64 if predictor.blended_side > 512 else 32
        side = round_up(
            max(tile or predictor.blended_side - 2 * margin - overlap, overlap), alignment
        )
        down, across = (axis.overlapping(side, overlap, margin, alignment) for axis in area)
        return _shared(
            down, across, min(threads, BUDGETS[1][0] // _bytes(predictor, side)), threads
        )
    on_host = 0 if predictor.device_bytes else predictor.pixel_bytes
    tile_bytes = on_host + TILE_BYTES + 4 * sample_bytes
    most = max(TILE_PIXELS, (8 * margin) ** 2)
    if predictor.device_bytes:  # the rest is for cuDNN, and for what stays there between graphs
        most = min(predictor.device_bytes // (3 * predictor.pixel_bytes), most)
    least, cheap = max(margin, 32), max(round(4 * margin / (AMPLE_WASTE - 1)), 512)

    lag = margin + LINK_REACH  # rows: the first band is taller, and part of each waits for the next

    def best(memory: int, workers: int) -> Layout:
        shapes = []
        for height in {round(least * 1.1**step) for step in range(48)}:
            height = min(height, cheap, len(rows))
            band = (height + 2 * margin) * sample_bytes + (height + lag) * result_bytes
            pixels = min((memory - band * len(columns)) // (workers * tile_bytes), most)
            if (width := min(pixels // (height + 2 * margin) - 2 * margin, 2 * cheap)) >= least:
                shapes.append((height, width))
        height, width = min(
            shapes or [(least, 2 * least)],
            key=lambda shape: (1 + 2 * margin / shape[0]) * (1 + 2 * margin / shape[1]),
        )
        down = rows.split(min(height, tile or height), margin, alignment)
        across = columns.split(min(width, tile or width), margin, alignment)
        return _shared(down, across, workers, threads)

    small = len(rows) * len(columns) < 2**18
    allowed = BUDGETS[0][0] if small else free_memory() // 2
    for budget, waste in BUDGETS:
        memory = min(budget + max(threads - 2, 0) * CORE_BYTES, allowed)
        # One thread to a tile is fastest, until tiles are so small that they are mostly margin.
        workers = min(max(memory // (2 * tile_bytes * (6 * least) ** 2), 1), threads)
        if (layout := best(memory, workers)).waste <= waste or small:
            break
    return layout


def _bytes(predictor: Predictor, side: int) -> int:
    return predictor.pixel_bytes * (side + 2 * predictor.margin) ** 2


def _shared(rows: list[Span], columns: list[Span], workers: int, threads: int) -> Layout:
    workers = min(max(workers, 1), len(rows) * len(columns))
    return Layout(rows, columns, workers, -(-threads // workers))
