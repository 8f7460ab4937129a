"""Choosing the tiles and threads of a job, to be fast within a fixed amount of memory."""

import math
from dataclasses import dataclass

from sar_edges.detection.thinning import ridge_reach
from sar_edges.detection.tiling import Axis, Span, round_up, tile_shape
from sar_edges.models.metadata import ModelInfo

MIB = 2**20
BAND_BYTES = 310 * MIB  # the rows in flight, at the scene's full width
COMPACT_BYTES = 590 * MIB  # those rows and the activations of one core's tile, together
SHARED_TILES = 1.5  # times the tiles' bytes, where several cores would else spend more on margins
PAPER_NETWORK_BYTES = (
    700 * MIB,
    3000 * MIB,
)  # activations; more only where tiles would be mostly margin
LONG_MARGIN = 256  # past it, tiles within a compact network's bytes would be mostly margin
GR_TILE = (256, 2048)  # its margin is slight, so its tiles may as well stay in the cache
GPU_WORKERS = 3  # one uploads while another computes and a third downloads
GPU_BYTES = 1536 * MIB  # for each worker on the device, and for the rows in flight on the host
BLENDED_SIDE = 512  # fixed, since these networks' results depend on it


@dataclass(frozen=True)
class Layout:
    """Spans of tiles, how many tiles run at once, and how many threads may share one."""

    rows: list[Span]
    columns: list[Span]
    workers: int
    threads: int

    @property
    def pixels_read(self) -> int:
        """By all the tiles, margins included."""
        return math.prod(
            sum(span.high - span.low for span in spans) for spans in (self.rows, self.columns)
        )


def lay_out(
    info: ModelInfo,
    rows: Axis,
    columns: Axis,
    *,
    tile: int | None,
    threads: int,
    on_gpu: bool,
    pixel_bytes: int,
) -> Layout:
    """Cover an area. `pixel_bytes` is what one pixel of a band takes, read and graded."""
    if not info.tile_independent:
        return Layout(_blended(info, rows, tile), _blended(info, columns, tile), 1, threads)
    margin = round_up(info.margin + ridge_reach(info.suppression_radius), info.alignment)
    layouts = []
    for band_bytes, pixels in _budgets(info, margin, threads, on_gpu):
        # One band is computed while the next is read, and the two share their margins.
        band_rows = band_bytes // (2 * pixel_bytes * len(columns)) - margin
        if info.spec.architecture == "gr":
            workers, shape = threads, (max(min(GR_TILE[0], band_rows), 32), GR_TILE[1])
        else:
            # One thread to a tile is fastest, until tiles are so small that they are mostly margin.
            fitting = min(max(pixels // (8 * margin) ** 2, 1), threads)
            workers = GPU_WORKERS if on_gpu else fitting
            tallest = min(band_rows, len(rows) + 2 * info.alignment)
            shape = tile_shape(pixels // workers, tallest, margin)
        height, width = (min(side, tile or side) for side in shape)
        down = rows.split(height, margin, info.alignment)
        across = columns.split(width, margin, info.alignment)
        workers = min(workers, len(down) * len(across))
        layouts.append(Layout(down, across, workers, max(threads - workers + 1, 1)))
    return min(layouts, key=lambda layout: layout.pixels_read)


def _budgets(info: ModelInfo, margin: int, threads: int, on_gpu: bool) -> list[tuple[int, int]]:
    """Ways to spend memory: the bytes of the bands, and the pixels of all tiles in flight."""
    compact = info.spec.architecture == "compact"
    # Bytes of activations for each pixel, roughly.
    activations = round(max((88 if compact else 3000) * info.spec.width, 88 if compact else 300))
    if on_gpu:
        return [(GPU_BYTES, GPU_WORKERS * GPU_BYTES * (1 if compact else 4) // activations)]
    least, most = (size // activations for size in PAPER_NETWORK_BYTES)
    if compact and margin > LONG_MARGIN:
        return [(4 * BAND_BYTES, min((6 * margin) ** 2, most))]
    if compact:  # a wide scene has low bands, and gains more from taller ones than from long tiles
        per_mib = round(MIB / activations * (SHARED_TILES if threads > 1 else 1))
        return [(COMPACT_BYTES - tiles * MIB, tiles * per_mib) for tiles in (300, 150)]
    return [(BAND_BYTES, min(max((6 * margin) ** 2, least), most))]


def blended_context(info: ModelInfo) -> int:
    """The side of what a blended network sees of a large scene at once, by default."""
    side, overlap, margin = _blended_sizes(info, None)
    return side + overlap + 2 * margin


def _blended(info: ModelInfo, axis: Axis, tile: int | None) -> list[Span]:
    return axis.overlapping(*_blended_sizes(info, tile), info.alignment)


def _blended_sizes(info: ModelInfo, tile: int | None) -> tuple[int, int, int]:
    """A tile's side, overlap and margin."""
    margin = round_up(info.margin, info.alignment)
    overlap = 64
    if tile is None and info.spec.architecture == "edter":  # as near its training crops as can be
        overlap = 32
        tile = info.spec.options.get("crop", 320) - 2 * margin - overlap
    return round_up(max(tile or BLENDED_SIDE, overlap), info.alignment), overlap, margin
