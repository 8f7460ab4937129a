"""From a scene to strips of thin edges, in bounded memory.

Rows stream through two passes of tiles. The first runs the predictor and grades its ridges against
their thresholds, which leaves two bytes a pixel. The second links the ridges into edges. Each pass
has its own margin, so the long reach of linking does not widen the predictor's tiles.
"""

from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

import numpy as np

from sar_edges.detection.blending import blend
from sar_edges.detection.layout import Layout, lay_out
from sar_edges.detection.plan import Plan, make_plan
from sar_edges.detection.predictors import Predictor
from sar_edges.detection.settings import Settings
from sar_edges.detection.streaming import Block, Planes, cut, map_tiles
from sar_edges.detection.thinning import LOW_SHARE, find_ridges, grade, ridge_reach
from sar_edges.detection.thresholds import STEP, ThresholdStage
from sar_edges.detection.tiling import Axis, Tile
from sar_edges.errors import UsageError
from sar_edges.linking import LINK_REACH, link
from sar_edges.machine import count_cores
from sar_edges.strip import INVALID, Strip
from sar_edges.threads import in_background
from sar_edges.window import Window

if TYPE_CHECKING:
    from sar_edges.scenes import Scene

READ_BYTES = 16 * 2**20  # in one read, unless that would be fewer than 16 rows or more than 512
STRIP_PIXELS = 6_000_000  # in a strip, unless that would be fewer than 128 rows or more than 512
BLOCK_COLUMNS = 2048
THREADED_PIXELS = 2**19  # smaller jobs are done sooner than threads start

Area = tuple[Axis, Axis]


def detect_strips(
    scene: "Scene",
    settings: Settings,
    *,
    plan: Plan | None = None,
    rows: range | None = None,
    strength: bool = False,
    amplitude: bool = False,
    channels: bool = False,
    predictor: Predictor | None = None,
) -> Generator[Strip, None, None]:
    """Yield the edges of the scene's window from top to bottom, reading each row once.

    `rows`, counted from the window's top, selects a block; its strips equal those of a whole run.
    `strength`, `amplitude` and `channels` ask for those planes of each `Strip`.
    """
    window = scene.window
    rows = range(window.height) if rows is None else rows
    if not 0 <= rows.start < rows.stop <= window.height:
        raise UsageError(f"{rows} is not among the {window.height} rows of {scene.name}")
    down = Axis(window.row + rows.start, window.row + rows.stop, scene.shape[0])
    across = Axis(window.col, window.col + window.width, scene.shape[1])
    extras = {"strength": strength, "amplitude": amplitude, "channels": channels}
    kept = [name for name, wanted in extras.items() if wanted]
    plan = plan or make_plan(scene, settings)
    predictor = predictor or plan.predictor(settings, window.width * window.height * scene.channels)
    threads = settings.threads or count_cores()
    threaded = threads > 1 and len(down) * len(across) > THREADED_PIXELS

    def link_strip(tile: Tile, blocks: list[Block]) -> Planes:
        edges = np.empty(tile.window.shape, np.uint8)
        for span in across.split(BLOCK_COLUMNS, LINK_REACH):
            part = Tile(tile.rows, span)
            linked = link(cut(blocks, part.context, "grades"))[part.core]
            levels = cut(blocks, part.window, "levels")
            place = edges[:, span.start - across.start : span.stop - across.start]
            np.multiply(levels, linked | (levels == INVALID), out=place)
        return {"edges": edges} | {name: cut(blocks, tile.window, name) for name in kept}

    area = down.grown(LINK_REACH), across.grown(LINK_REACH)
    height = min(max(STRIP_PIXELS // (len(across) * (1 + len(kept))), 128), 512)
    spans = down.split(height, LINK_REACH), across.split(len(across), LINK_REACH)
    workers = -(-threads // 4) if threaded else 0
    with ExitStack() as stack:
        stream = _graded(scene, plan.thresholds, predictor, area, kept, settings.tile, threads)
        stack.enter_context(closing(stream))
        stream = map_tiles(link_strip, stream, *spans, workers, workers * height * len(across))
        stack.enter_context(closing(stream))
        if threaded:  # so that reading goes on while the caller writes
            stream = stack.enter_context(closing(in_background(stream, 2)))
        for place, planes in stream:
            yield Strip(place.row - window.row, **planes)


def _graded(
    scene: "Scene",
    thresholds: ThresholdStage,
    predictor: Predictor,
    area: Area,
    kept: Sequence[str],
    tile_side: int | None,
    threads: int,
) -> Generator[Block, None, None]:
    """The first pass: `levels`, `grades` and the planes that are to be kept."""
    phase, rim = (
        predictor.uses_phase and scene.is_complex,
        ridge_reach(predictor.suppression_radius),
    )
    sample_bytes = (8 if phase else 4) * scene.channels
    reach = max(thresholds.reach + thresholds.alignment, rim)
    blended = predictor.blended_side is not None
    layout = lay_out(
        predictor,
        predictor.margin + (0 if blended else rim),
        (area[0].grown(reach), area[1].grown(reach)) if blended else area,
        tile=tile_side,
        threads=threads,
        sample_bytes=sample_bytes,
        result_bytes=3 + 6 * sum(scene.channels if name == "channels" else 1 for name in kept),
    )

    def predict(tile: Tile, blocks: list[Block]) -> Planes:
        planes = {name: cut(blocks, tile.context, name) for name in ("samples", "known")}
        if "strength" in blocks[0].planes:
            return {**planes, "strength": cut(blocks, tile.context, "strength")}
        return {**planes, "strength": predictor(planes["samples"], planes["known"], layout.threads)}

    def predict_core(tile: Tile, blocks: list[Block]) -> Planes:
        return {name: plane[..., *tile.core] for name, plane in predict(tile, blocks).items()}

    def around(tile: Tile, margin: int, alignment: int) -> Tile:
        spans = zip(area, tile, strict=True)
        return Tile(*(axis.span(span.start, span.stop, margin, alignment) for axis, span in spans))

    def grade_tile(tile: Tile, blocks: list[Block]) -> Planes:
        seen = around(tile, thresholds.reach, thresholds.alignment)
        samples = cut(blocks, seen.context, "samples") if thresholds.texture else None
        high = thresholds(samples, cut(blocks, seen.context, "known"), seen.columns.low)
        near, planes = around(tile, rim, 1), predict(tile, blocks)
        planes = {
            name: plane[..., *near.context.within(tile.context).slices]
            for name, plane in planes.items()
        }
        rows, columns = near.context.within(seen.context).slices
        return _grade_core(
            planes, high, (rows, columns), near.core, predictor.suppression_radius, kept
        )

    rows, columns = layout.rows, layout.columns
    workers = layout.workers if threads > 1 and len(rows) * len(columns) > 1 else 0
    with ExitStack() as stack:
        stream = _read(scene, layout, 0 if blended else reach, phase, sample_bytes, workers)
        stack.enter_context(closing(stream))
        if blended:
            stream = map_tiles(predict_core, stream, rows, columns, workers, layout.backlog)
            blocks = blend(stack.enter_context(closing(stream)), rows, columns)
            rows, columns = area[0].split(256, rim), area[1].split(BLOCK_COLUMNS, rim)
        yield from map_tiles(
            grade_tile, blocks if blended else stream, rows, columns, workers, layout.backlog, reach
        )


def _grade_core(
    planes: Planes,
    high: np.ndarray,
    place: tuple[slice, slice],
    core: tuple[slice, slice],
    radius: int,
    kept: Sequence[str],
) -> Planes:
    """Grade some pixels, which lie at `place` among those that the squares of `high` cover."""
    known, strength = planes["known"], np.ascontiguousarray(planes["strength"])
    valid = np.ascontiguousarray(known[0] if len(known) == 1 else known.any(0))
    # The rim round the core is not kept, so it may borrow the thresholds that are nearest.
    rows, columns = (
        (np.arange(each.start, each.stop) // STEP).clip(0, size - 1)
        for each, size in zip(place, high.shape, strict=True)
    )
    high = high[rows[0] : rows[-1] + 1].take(columns, axis=1)
    ridges = find_ridges(strength, valid, radius, high.min() * LOW_SHARE)
    grades, levels = grade(strength, valid, ridges, high, rows - rows[0])[:, *core]
    results = {"grades": grades, "levels": levels}
    if "strength" in kept:
        results["strength"] = np.fmax(strength[core], 0) * valid[core]
    if "amplitude" in kept or "channels" in kept:
        amplitude, known = np.abs(planes["samples"][:, *core]), known[:, *core]
        results["amplitude"] = amplitude[0]
        if "amplitude" in kept and len(known) > 1:
            power = np.einsum("cij,cij->ij", amplitude, amplitude, dtype=float)
            results["amplitude"] = np.sqrt(power / known.sum(0).clip(1)).astype(np.float32)
        if "channels" in kept:
            results["channels"] = np.where(known, amplitude, np.float32(np.nan))
    return {name: results[name] for name in ("grades", "levels", *kept)}


def _read(
    scene: "Scene", layout: Layout, reach: int, phase: bool, sample_bytes: int, workers: int
) -> Generator[Block, None, None]:
    """The pixels within `reach` of the tiles. Tall bands come in blocks, to be freed one by one."""
    down, across = (
        Axis(spans[0].low, spans[-1].high, size).grown(reach)
        for spans, size in zip((layout.rows, layout.columns), scene.shape, strict=True)
    )
    rows = down.split(min(max(READ_BYTES // (sample_bytes * len(across)), 16), 512), 0)

    def reads() -> Iterator[Block]:
        for span in rows:
            window = Window(across.start, span.start, len(across), span.stop - span.start)
            samples, known = scene.read_channels(window, phase)
            yield Block(window, {"samples": samples, "known": known})

    def own_copy(tile: Tile, blocks: list[Block]) -> Planes:
        samples, known = (cut(blocks, tile.window, name) for name in ("samples", "known"))
        everywhere = np.broadcast_to(True, known.shape)  # which takes no memory
        return {"samples": samples, "known": everywhere if known.all() else known}

    if len(rows) < 4 * len(layout.rows):
        yield from reads()
    else:
        yield from map_tiles(
            own_copy, reads(), rows, across.split(BLOCK_COLUMNS, 0), min(workers, 2), 1
        )
