"""From a scene to strips of thin edges, in bounded memory.

Rows stream through two passes of tiles. The first runs the model and grades its ridges, which
leaves two bytes a pixel. The second links the ridges into edges. Each pass has its own margin, so
the long reach of linking does not widen the model's tiles.
"""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any

import numpy as np

from sar_edges.detection.blending import blend
from sar_edges.detection.layout import lay_out
from sar_edges.detection.plan import Plan, make_plan
from sar_edges.detection.runners import choose_device, choose_runner
from sar_edges.detection.settings import Settings
from sar_edges.detection.streaming import Chunk, Planes, map_tiles
from sar_edges.detection.thinning import ridge_reach
from sar_edges.detection.tiles import TileDetector, link_tile
from sar_edges.detection.tiling import Axis, Span, Tile
from sar_edges.errors import UsageError
from sar_edges.linking import LINK_REACH
from sar_edges.machine import count_cores
from sar_edges.strip import Strip
from sar_edges.window import Window

if TYPE_CHECKING:
    from sar_edges.scenes import Scene

READ_PIXELS = 6_000_000  # in one read, unless that would be fewer than STRIP_ROWS rows
STRIP_ROWS = 256
LINK_COLUMNS = 4096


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
    """
    window = scene.window
    rows = range(window.height) if rows is None else rows
    if not 0 <= rows.start < rows.stop <= window.height:
        raise UsageError(f"{rows} is not among the {window.height} rows of {scene.name}")
    down = Axis(window.row + rows.start, window.row + rows.stop, scene.shape[0])
    across = Axis(window.col, window.col + window.width, scene.shape[1])
    extras = {"strength": strength, "amplitude": amplitude}
    kept: dict[str, Any] = {name: np.float32 for name, wanted in extras.items() if wanted}
    if channels:
        kept["channels"] = (np.float32, scene.channels)
    threads = settings.threads or count_cores()
    plan = plan or make_plan(scene, settings)

    area = down.grown(LINK_REACH), across.grown(LINK_REACH)
    graded = _graded(scene, settings, plan, area, kept, threads)
    spans = down.split(STRIP_ROWS, LINK_REACH), across.split(LINK_COLUMNS, LINK_REACH)
    workers = threads if threads > 1 and len(down) * len(across) > 2**19 else 0
    linked = map_tiles(link_tile, graded, *spans, {"edges": np.uint8, **kept}, workers)
    with closing(graded), closing(linked):
        for chunk in linked:
            yield Strip(chunk.window.row - window.row, **chunk.planes)


def _graded(
    scene: "Scene",
    settings: Settings,
    plan: Plan,
    area: tuple[Axis, Axis],
    kept: dict[str, Any],
    threads: int,
) -> Generator[Chunk, None, None]:
    """The first pass: `levels`, `grades` and the planes that are to be kept."""
    info, device = plan.info, choose_device(plan.info, settings.device)
    rim = ridge_reach(info.suppression_radius)
    layout = lay_out(
        info,
        *(axis.grown(0 if info.tile_independent else rim) for axis in area),
        tile=settings.tile,
        threads=threads,
        on_gpu=device != "cpu",
        pixel_bytes=4 * scene.channels + 3 + 4 * len(kept),
    )
    runner = choose_runner(info, settings, device, layout.threads)
    width = scene.shape[1]
    detector = TileDetector(
        info,
        runner,
        plan.thresholds(width),
        plan.border_thresholds(width),
        scene.shape,
        plan.is_noisy_near_nodata,
    )
    rows, columns = layout.rows, layout.columns
    chunks = _read(scene, rows, columns)
    if not info.tile_independent:
        chunks = blend(detector, chunks, rows, columns)
        rows, columns = area[0].split(STRIP_ROWS, rim), area[1].split(LINK_COLUMNS, rim)

    def grade(tile: Tile, planes: Planes) -> Planes:
        graded = detector.grade(tile, planes, keep_strength="strength" in kept)
        if "amplitude" in kept:
            graded["amplitude"] = np.sqrt(np.square(planes["amplitude"], dtype=float).mean(0))
        if "channels" in kept:
            graded["channels"] = np.where(planes["valid"], planes["amplitude"], np.nan)
        return graded

    workers = layout.workers if threads > 1 and len(rows) * len(columns) > 1 else 0
    dtypes = {"levels": np.uint8, "grades": np.uint8, **kept}
    return map_tiles(grade, chunks, rows, columns, dtypes, workers)


def _read(scene: "Scene", rows: Sequence[Span], columns: Sequence[Span]) -> Iterator[Chunk]:
    """The rows that the tiles need, in reads that end where a band's context does."""
    left, width = columns[0].low, columns[-1].high - columns[0].low
    top = rows[0].low
    for span in rows:
        if span.high > top:
            new = Axis(top, span.high, scene.shape[0])
            for piece in new.split(max(READ_PIXELS // width, STRIP_ROWS), 0):
                window = Window(left, piece.start, width, piece.stop - piece.start)
                yield Chunk(
                    window, dict(zip(("amplitude", "valid"), scene.read(window), strict=True))
                )
            top = span.high
