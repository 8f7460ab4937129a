"""From a scene to strips of thin edges, in bounded memory.

Rows stream through two passes of tiles. The first runs the predictor and grades its ridges against
their thresholds, which leaves two bytes a pixel. The second links the ridges into edges. Each pass
has its own margin, so the long reach of linking does not widen the predictor's tiles.
"""

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from sar_edges.detection.blending import blend
from sar_edges.detection.layout import Layout, lay_out
from sar_edges.detection.plan import Plan, make_plan
from sar_edges.detection.settings import Settings
from sar_edges.detection.streaming import Block, Int16Pairs, map_tiles
from sar_edges.detection.tiles import TileWork
from sar_edges.detection.tiling import Axis, Span
from sar_edges.errors import UsageError
from sar_edges.machine import count_cores, keep_freed_memory
from sar_edges.strip import Strip
from sar_edges.threads import in_background, in_threads
from sar_edges.window import Window

if TYPE_CHECKING:
    from sar_edges.scenes import Scene

READ_BYTES = 8 * 2**20  # in one read, unless that would be fewer than 16 rows or more than 512
STRIP_BYTES = 24 * 2**20  # in a strip, unless that would be fewer than 112 rows or more than 640
BLOCK_COLUMNS = 2048
MAX_READERS = 4
CHANNEL_SUM_BYTES = 40  # for a pixel of a tile: what a predictor adds up over several channels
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
    predictor = plan.predictor(settings, window.width * window.height * scene.channels)
    work = TileWork(predictor, plan.thresholds, scene.shape, kept)
    threads = settings.threads or count_cores()
    area = down.grown(work.link_reach), across.grown(work.link_reach)
    layout = _layout(scene, work, area, settings.tile, threads)
    bands = [] if predictor.blended_side else [span.stop for span in layout.rows]
    with (
        closing(_graded(scene, replace(work, threads=layout.threads), area, layout)) as graded,
        closing(_linked(graded, work, (down, across), threads, bands)) as strips,
    ):
        for place, planes in strips:
            yield Strip(place.row - window.row, **planes)


def redraw(whole: Strip, scene: "Scene", plan: Plan, settings: Settings) -> tuple[Plan, np.ndarray]:
    """The plan and the `Strip.edges` for another threshold, from a run's strength and amplitude.

    Nothing is read, so the window's border counts as the scene's. Of several channels, only the
    scene's own speckle is known.
    """
    plan, (height, width) = plan.with_threshold(settings), whole.edges.shape
    zones = tuple(zone._replace(column=zone.column - scene.window.col) for zone in plan.zones)
    texture = plan.thresholds.texture if scene.channels == 1 else None
    thresholds = replace(plan.thresholds, zones=zones, texture=texture)
    work = TileWork(plan.predictor(replace(settings, device="cpu"), 0), thresholds, (height, width))
    assert whole.strength is not None and whole.amplitude is not None
    known = np.broadcast_to(whole.valid, (scene.channels, height, width))
    planes = {"samples": whole.amplitude[None], "known": known, "strength": whole.strength}
    area = Axis(0, height, height), Axis(0, width, width)
    threads = settings.threads or count_cores()
    graded = _grade_strength([Block(Window(0, 0, width, height), planes)], work, area, threads)
    strips = [block.planes["edges"] for block in _linked(graded, work, area, threads)]
    return plan, np.concatenate(strips)


def _sample_bytes(scene: "Scene", work: TileWork) -> int:
    """What a pixel's samples take while they wait for their tiles."""
    wide = work.predictor.uses_phase and scene.is_complex and not scene.is_complex_int16
    return (8 if wide else 4) * scene.channels


def _layout(scene: "Scene", work: TileWork, area: Area, tile: int | None, threads: int) -> Layout:
    margin = work.predictor.margin + work.rim
    if work.predictor.blended_side:  # the later stages get their context from the blended rows
        margin, area = work.predictor.margin, (area[0].grown(work.reach), area[1].grown(work.reach))
    sums = CHANNEL_SUM_BYTES * (scene.channels > 1)
    return lay_out(
        replace(work.predictor, pixel_bytes=work.predictor.pixel_bytes + sums),
        margin,
        area,
        tile=tile,
        threads=threads,
        sample_bytes=_sample_bytes(scene, work),
        result_bytes=2 + 4 * sum(scene.channels if n == "channels" else 1 for n in work.kept),
    )


def _graded(
    scene: "Scene", work: TileWork, area: Area, layout: Layout
) -> Generator[Block, None, None]:
    """The first pass: `levels`, `grades` and the planes that are to be kept."""
    keep_freed_memory()
    spans = layout.rows, layout.columns
    alone = layout.workers * layout.threads == 1 or len(layout.rows) * len(layout.columns) == 1
    workers = 0 if alone else layout.workers
    with closing(_read(scene, work, layout, workers)) as blocks:
        if not work.predictor.blended_side:
            yield from map_tiles(work.grade, blocks, *spans, workers, layout.backlog, work.reach)
            return
        with closing(map_tiles(work.predict, blocks, *spans, workers, layout.backlog)) as tiles:
            yield from _grade_strength(blend(tiles, *spans), work, area, 1)


def _grade_strength(
    blocks: Iterable[Block], work: TileWork, area: Area, threads: int
) -> Generator[Block, None, None]:
    """The first pass, for blocks that come with their strength."""
    spans = area[0].split(512, work.rim), area[1].split(BLOCK_COLUMNS, work.rim)
    workers, backlog = threads if threads > 1 else 0, 512 * BLOCK_COLUMNS * threads
    return map_tiles(work.grade, blocks, *spans, workers, backlog, work.reach)


def _linked(
    graded: Iterable[Block], work: TileWork, area: Area, threads: int, bands: Sequence[int] = ()
) -> Generator[Block, None, None]:
    """The second pass: strips of edges, as wide as the area.

    `bands` are the rows at which the graded blocks end. A strip ends just within reach of each, so
    that little of a band waits for the next.
    """
    down, across = area
    height = min(max(STRIP_BYTES // (len(across) * (1 + 4 * len(work.kept))), 112), 640)
    cuts = [
        row - work.link_reach
        for row in bands[:-1]
        if down.start < row - work.link_reach < down.stop
    ]
    parts = (Axis(*ends, down.size) for ends in pairwise([down.start, *cuts, down.stop]))
    rows = [span for part in parts for span in part.split(height, work.link_reach)]
    spans = rows, across.split(len(across), work.link_reach)
    workers = -(-threads // 4) if threads > 1 and len(down) * len(across) > THREADED_PIXELS else 0
    with closing(
        map_tiles(work.link, graded, *spans, workers, workers * height * len(across))
    ) as strips:
        # In the background, reading goes on while the caller writes.
        yield from in_background(strips, 1) if workers else strips


def _read(
    scene: "Scene", work: TileWork, layout: Layout, workers: int
) -> Generator[Block, None, None]:
    """The pixels that the tiles need. Tall bands come in blocks, to be freed one by one."""

    def needed(spans: list[Span], size: int) -> Axis:
        near = Axis(spans[0].start, spans[-1].stop, size).grown(work.reach)
        return Axis(min(spans[0].low, near.start), max(spans[-1].high, near.stop), size)

    down, across = needed(layout.rows, scene.shape[0]), needed(layout.columns, scene.shape[1])
    phase, height = (
        work.predictor.uses_phase,
        READ_BYTES // (_sample_bytes(scene, work) * len(across)),
    )
    rows = down.split(min(max(height, 16), 512), 0)
    windows = [Window(across.start, top, len(across), bottom - top) for top, bottom, _, _ in rows]
    packed = phase and scene.is_complex and scene.is_complex_int16 and len(layout.rows) > 1
    tall = packed or len(rows) >= 4 * len(layout.rows) > 4
    columns = across.split(BLOCK_COLUMNS, 0)

    def read(window: Window) -> Block:
        samples, known = scene.read_channels(window, phase)
        return Block(window, {"samples": samples, "known": known})

    def split(source: Window | Block) -> list[Block]:
        whole, blocks = read(source) if isinstance(source, Window) else source, []
        for left, right, _, _ in columns if tall else ():
            window = whole.window._replace(col=left, width=right - left)
            part = window.within(whole.window).slices
            samples, known = (whole.planes[name][:, *part] for name in ("samples", "known"))
            planes = {
                "samples": Int16Pairs.of(samples) if packed else samples.copy(),
                "known": np.broadcast_to(True, known.shape) if known.all() else known.copy(),
            }
            blocks.append(Block(window, planes))
        return blocks or [whole]

    sources: Iterable[Any] = windows if scene.concurrent else map(read, windows)
    readers = min(-(-workers // 4), MAX_READERS)
    for blocks in in_threads(split, sources, readers) if readers else map(split, sources):
        yield from blocks
