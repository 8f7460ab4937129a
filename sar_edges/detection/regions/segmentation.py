"""From a scene's strips to its regions.

Pixels stream through the watershed band by band, and only its runs and its graph are kept. The
graph of the whole scene is then merged at once, so no band or tile leaves a mark.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing

import numpy as np

from sar_edges.detection.plan import Plan
from sar_edges.detection.regions.areas import pixel_areas
from sar_edges.detection.regions.basins import CONTEXT, Band, Basins, Rim, find_basins
from sar_edges.detection.regions.graph import AREA, LENGTH, PIXELS, STRENGTH, Graph
from sar_edges.detection.regions.merging import absorb, dissolve, merge
from sar_edges.detection.regions.options import RegionOptions
from sar_edges.outputs.workers import InOrder, Workers
from sar_edges.partition import LEFT_OUT, NOT_VALID, Partition, Runs
from sar_edges.scenes import Scene
from sar_edges.strip import INVALID, Strip

BAND_PIXELS = 1 << 20
MIN_BAND_ROWS = 32
MAX_BANDS_AHEAD = 8  # they keep up with the model on many times as many cores


def merge_level(plan: Plan) -> float:
    return 0.3 if plan.info.spec.architecture != "gr" else max(z.threshold for z in plan.zones)


def segment_strips(
    scene: Scene,
    strips: Iterable[Strip],
    plan: Plan,
    options: RegionOptions,
    threads: int | None = None,
) -> Partition:
    """The regions of a scene's window, from strips that hold their strength and channels."""
    areas = pixel_areas(scene)
    basins: deque[Basins] = deque()
    with closing(Workers.for_scene(scene.window.shape, threads)) as workers:
        tasks = InOrder(workers, basins.append, min(workers.threads, MAX_BANDS_AHEAD))
        for band in _bands(scene, strips):
            tasks.submit(find_basins, band, areas)
        tasks.finish()
    bands, graph = _stitch(basins)
    merge(graph, options.merge * merge_level(plan))
    levels = graph.sums[1:, PIXELS].copy(), graph.db[1:, 0]
    chosen = _select(graph, options)

    labels = np.where(chosen, np.cumsum(chosen), LEFT_OUT).astype(np.int32)
    labels[0] = NOT_VALID
    labels = labels[graph.owners()]
    runs = Runs.stacked([band.relabelled(labels[band.labels]) for band in bands])
    sums = graph.sums[chosen]
    return Partition(
        runs,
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


def _bands(scene: Scene, strips: Iterable[Strip]) -> Iterator[Band]:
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


def _cut(strips: list[Strip], top: int, bottom: int, calibration: np.ndarray | None) -> Band:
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
    return Band(top, strength, valid, rows("channels", top, bottom), calibration)


def _stitch(bands: deque[Basins]) -> tuple[list[Runs], Graph]:
    """Number the basins of all bands in one series, and join those that a seam has cut."""
    runs, sums, pairs, borders, cut = [], [], [], [], [np.empty((0, 2), np.int32)]
    above: Rim | None = None
    offset = 0
    while bands:
        band = bands.popleft()
        for labels in (band.runs.labels, band.first.labels, band.last.labels, band.graph.pairs):
            np.add(labels, offset, out=labels, where=labels != NOT_VALID)
        offset += len(band.graph) - 1
        runs.append(band.runs)
        sums.append(band.graph.sums[1:])
        pairs.append(band.graph.pairs)
        borders.append(band.graph.borders)
        if above is not None:
            across = np.column_stack([above.labels, band.first.labels])
            valid = (across != NOT_VALID).all(axis=1)
            strength = np.maximum(above.strength, band.first.strength)[valid]
            seam = np.column_stack([np.ones_like(strength), strength])
            pairs.append(across[valid])
            borders.append(seam)
            cut.append(across[above.drains | band.first.drains])
        above = band.last
    sums.insert(0, np.zeros((1, sums[0].shape[1])))
    graph = Graph(_emptied_into_one(sums), _emptied_into_one(pairs), _emptied_into_one(borders))
    graph.join(np.concatenate(cut))
    return runs, graph


def _emptied_into_one(parts: list[np.ndarray]) -> np.ndarray:
    whole = np.concatenate(parts)
    parts.clear()
    return whole
