"""From a scene's strips to its regions.

Pixels stream through the watershed band by band. The graph of the whole scene's basins is then
merged at once, so no band or tile leaves a mark.
"""

from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import IO

import numpy as np

from sar_edges.detection.plan import Plan
from sar_edges.detection.regions.areas import pixel_areas
from sar_edges.detection.regions.basins import CONTEXT, Slab, find_basins
from sar_edges.detection.regions.graph import AREA, LENGTH, PIXELS, STRENGTH, Graph
from sar_edges.detection.regions.merging import absorb, dissolve, merge, scale_of
from sar_edges.detection.regions.options import RegionOptions
from sar_edges.detection.regions.stitching import Stitcher
from sar_edges.errors import InputError
from sar_edges.machine import release_memory
from sar_edges.outputs.workers import InOrder, Workers
from sar_edges.partition import LEFT_OUT, Partition
from sar_edges.scenes import Scene
from sar_edges.strip import INVALID, Strip

MAX_PIXELS = 10_000_000_000  # their graph takes about 20 GiB
LARGE_PIXELS = 50_000_000  # from here on the graph needs the memory that the model has left
BAND_PIXELS = 1 << 20
MIN_BAND_ROWS = 32
MAX_BANDS_AHEAD = 8  # they keep up with the model on many times as many cores


def segment_strips(
    scene: Scene,
    strips: Iterable[Strip],
    plan: Plan,
    options: RegionOptions,
    spool: IO[bytes],
    threads: int | None = None,
) -> Partition:
    """The regions of a scene's window, from strips that hold their strength and channels.

    `spool` is an empty file, which grows to about two bytes a pixel.
    """
    if (pixels := scene.window.width * scene.window.height) > MAX_PIXELS:
        raise InputError(
            f"{scene.name} has {pixels:,} pixels, and segment takes at most {MAX_PIXELS:,}; "
            "read less with --window, --bounds or --looks"
        )
    areas = pixel_areas(scene)
    stitcher = Stitcher(spool)
    with closing(Workers.for_scene(scene.window.shape, threads)) as workers:
        tasks = InOrder(workers, stitcher.add, min(workers.threads, MAX_BANDS_AHEAD))
        for band in _bands(scene, strips):
            tasks.submit(find_basins, band, areas)
        tasks.finish()
    if pixels > LARGE_PIXELS:
        release_memory()
    graph = stitcher.graph()
    merge(graph, scale_of(plan, scene.channels, options.merge))
    levels = graph.sums[1:, PIXELS].copy(), graph.db[1:, 0]
    chosen = _select(graph, options)

    labels = np.where(chosen, np.cumsum(chosen), LEFT_OUT).astype(np.int32)
    sums = graph.sums[chosen]
    return Partition(
        stitcher.runs(labels[graph.owners()]),
        area=sums[:, AREA] * (1 if areas.in_metres else np.nan),
        pixels=sums[:, PIXELS].astype(np.int64),
        db=graph.db[chosen],
        strength=(graph.around(STRENGTH) / np.maximum(graph.around(LENGTH), 1))[chosen],
        levels=levels,
    )


def _select(graph: Graph, options: RegionOptions) -> np.ndarray:
    """Apply `--below`, `--above` and `--min-area`, and flag the regions that are kept."""
    if options.below is None and options.above is None:
        chosen = np.arange(len(graph)) > 0
        return absorb(graph, options.min_area, chosen) if options.min_area else chosen
    db = graph.db[:, 0]  # NaN for region 0, which is thus on neither side
    chosen = dissolve(graph, db < options.below if options.above is None else db > options.above)
    if options.min_area:
        chosen = dissolve(graph, absorb(graph, options.min_area, chosen))
    return chosen & (graph.sums[:, AREA] >= options.min_area)


def _bands(scene: Scene, strips: Iterable[Strip]) -> Iterator[Slab]:
    """Regroup strips into bands of one height, with the rows that they need on either side."""
    window, held, top = scene.window, [], 0
    rows = max(BAND_PIXELS // window.width, MIN_BAND_ROWS)
    for strip in strips:
        held.append(strip)
        while top < window.height:
            bottom = min(top + rows, window.height)
            if strip.row + strip.height < min(bottom + CONTEXT, window.height):
                break
            calibration = scene.calibration(
                window._replace(row=window.row + top, height=bottom - top)
            )
            yield _cut(held, top, bottom, calibration)
            top = bottom
            held = [each for each in held if each.row + each.height > top - CONTEXT]


def _cut(strips: list[Strip], top: int, bottom: int, calibration: np.ndarray | None) -> Slab:
    def rows(plane: str, start: int, stop: int) -> np.ndarray:
        parts = [
            getattr(strip, plane)[..., max(start - strip.row, 0) : max(stop - strip.row, 0), :]
            for strip in strips
        ]
        return np.concatenate(parts, axis=-2)

    start, stop = top - CONTEXT, bottom + CONTEXT
    strength, valid = rows("strength", start, stop), rows("edges", start, stop) != INVALID
    above = max(-start, 0)
    if missing := stop - start - len(valid):  # beyond the window
        beyond = (above, missing - above), (0, 0)
        strength, valid = np.pad(strength, beyond, "edge"), np.pad(valid, beyond)
    return Slab(top, strength, valid, rows("channels", top, bottom), calibration)
