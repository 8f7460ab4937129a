"""Choosing the tiles and threads of a job, to be fast within a fixed amount of memory."""

from dataclasses import dataclass

from sar_edges.detection.thinning import ridge_reach
from sar_edges.detection.tiling import Axis, Span, round_up, tile_shape
from sar_edges.models.metadata import ModelInfo

MIB = 2**20
BAND_BYTES = 330 * MIB  # the rows in flight, at the scene's full width
COMPACT_BYTES = 280 * MIB  # the activations of all tiles in flight
PAPER_NETWORK_BYTES = (700 * MIB, 3000 * MIB)  # more only where tiles would be mostly margin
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
    # One band is computed while the next is read, and the two share their margins.
    band_pixels = (GPU_BYTES if on_gpu else BAND_BYTES) // pixel_bytes
    band_rows = band_pixels // (2 * len(columns)) - margin
    if info.spec.architecture == "gr":
        workers, shape = threads, (max(min(GR_TILE[0], band_rows), 32), GR_TILE[1])
    else:
        workers, pixels = _share_memory(info, margin, threads, on_gpu)
        shape = tile_shape(pixels, min(band_rows, len(rows)), margin)
    height, width = (tile, tile) if tile else shape
    down = rows.split(height, margin, info.alignment)
    across = columns.split(width, margin, info.alignment)
    workers = min(workers, len(down) * len(across))
    return Layout(down, across, workers, max(threads - workers + 1, 1))


def _share_memory(info: ModelInfo, margin: int, threads: int, on_gpu: bool) -> tuple[int, int]:
    """How many tiles run at once, and how many pixels each reads.

    One thread to a tile is fastest until tiles are so small that they are mostly margin. The
    threads that are left then help with the others' tiles.
    """
    compact = info.spec.architecture == "compact"
    # Bytes of activations for each pixel, as measured in onnxruntime.
    activations = round(max((72 if compact else 3000) * info.spec.width, 72 if compact else 300))
    least = (3 * margin) ** 2
    if on_gpu:
        return GPU_WORKERS, max(GPU_BYTES * (1 if compact else 4) // activations, least)
    least_bytes, most_bytes = (COMPACT_BYTES,) * 2 if compact else PAPER_NETWORK_BYTES
    pixels = min(max((6 * margin) ** 2, least_bytes // activations), most_bytes // activations)
    workers = min(max(pixels // (8 * margin + 1) ** 2, 1), threads)
    return workers, max(pixels // workers, least)


def _blended(info: ModelInfo, axis: Axis, tile: int | None) -> list[Span]:
    margin = round_up(info.margin, info.alignment)
    overlap = 64
    if tile is None and info.spec.architecture == "edter":  # as near its training crops as can be
        overlap = 32
        tile = info.spec.options.get("crop", 320) - 2 * margin - overlap
    side = round_up(max(tile or BLENDED_SIDE, overlap), info.alignment)
    return axis.overlapping(side, overlap, margin, info.alignment)
