"""Edges on a north-up map grid.

Resampling would break or thicken lines one pixel wide. Instead each pair of neighbouring edge
pixels is placed on the map and joined there, and the result is thinned again. Validity travels as
its outline, and is filled in by winding number. Both need only the mapping from pixels to the
ground, so terrain is no special case.
"""

from collections import defaultdict
from typing import IO

import numpy as np
from affine import Affine
from rasterio.crs import CRS

from sar_edges.detection.linking import LINK_REACH, STRONG, link
from sar_edges.errors import OutputError
from sar_edges.outputs.blocks import RowBlocks
from sar_edges.outputs.cog import TILE, Cog
from sar_edges.outputs.projection import in_degrees, locate, located, project, target_crs
from sar_edges.outputs.raster import EDGES
from sar_edges.outputs.writer import Job
from sar_edges.scenes import Scene
from sar_edges.scenes.earth import unwrap
from sar_edges.scenes.scene import check_size
from sar_edges.strip import INVALID, NO_EDGE, Strip

_BLOCK_HEIGHT = 128


def is_north_up(scene: Scene, crs: str) -> bool:
    """Whether the scene's own grid is north-up in that CRS already."""
    location = located(scene, "--crs")
    transform = location.affine
    if transform is None or not (transform.b == transform.d == 0 and transform.e < 0 < transform.a):
        return False
    return CRS.from_user_input(location.crs) == CRS.from_user_input(target_crs(scene, crs))


class MapGrid:
    """Square pixels that cover a scene, each with about the area of one of the scene's."""

    def __init__(self, scene: Scene, crs: str) -> None:
        self.crs, self._scene = target_crs(scene, crs), scene
        self._source = located(scene, "--crs").crs
        height, width = scene.window.shape
        corners = np.array([(0, 0), (width, 0), (width, height), (0, height), (0, 0)])
        steps = min(max(height, width, 64), 8192)
        border = np.linspace(corners[:-1], corners[1:], steps + 1, axis=1).reshape(-1, 2)
        self._longitude: float | None = None
        if in_degrees(self.crs):  # longitudes run on past 180°, to keep the scene in one piece
            self._longitude = self._on_map(corners[2:3] / 2)[0, 0]
        outline = self._on_map(border)
        if (np.abs(np.diff(outline, axis=0)) > np.ptp(outline, axis=0) / 2).any():
            raise OutputError(
                f"{scene.name} crosses the edge of the map in its --crs; try --crs utm"
            )
        x, y = (outline - outline[0]).T
        area = abs(x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2
        size = float(f"{np.sqrt(area / (width * height)):.2g}")
        left, bottom = np.floor(outline.min(axis=0) / size).astype(int).tolist()
        right, top = np.ceil(outline.max(axis=0) / size).astype(int).tolist()
        self.shape = top - bottom, right - left
        self.transform = Affine(size, 0, left * size, 0, -size, top * size)
        check_size(f"{scene.name} in {crs}", self.shape)

    def place(self, pixels: np.ndarray) -> np.ndarray:
        """Columns and rows (N, 2) of the scene's window, as columns and rows of this grid."""
        size, _, left, _, _, top = self.transform[:6]
        return (self._on_map(pixels) - (left, top)) / (size, -size)

    def _on_map(self, pixels: np.ndarray) -> np.ndarray:
        points = project(locate(self._scene, pixels), self._source, self.crs)
        if self._longitude is not None:
            points[:, 0] = unwrap(points[:, 0], self._longitude)
        return points


class _Marks:
    """Values at pixels, given in any order, kept on disk, and read back by rows."""

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool = spool
        self._chunks: dict[int, list[tuple[int, int]]] = defaultdict(list)  # by band of rows

    def add(self, rows: np.ndarray, cols: np.ndarray, values: np.ndarray) -> None:
        marks = np.column_stack([rows, cols, values]).astype(np.int32)
        marks = marks[np.argsort(rows // TILE, kind="stable")]
        bands, starts = np.unique(marks[:, 0] // TILE, return_index=True)
        for band, chunk in zip(bands.tolist(), np.split(marks, starts)[1:], strict=True):
            self._chunks[band].append((self._spool.tell(), self._spool.write(chunk.tobytes())))

    def paint(self, image: np.ndarray, top: int, combine: np.ufunc) -> np.ndarray:
        """Combine the marks into an image whose first row is `top`."""
        for band in range(top // TILE, (top + len(image) - 1) // TILE + 1):
            for offset, size in self._chunks[band]:
                self._spool.seek(offset)
                rows, cols, values = (
                    np.frombuffer(self._spool.read(size), np.int32).reshape(-1, 3).T
                )
                inside = (rows >= top) & (rows < top + len(image))
                inside &= (cols >= 0) & (cols < image.shape[1])
                at = (rows[inside] - top).astype(np.intp) * image.shape[1] + cols[inside]
                combine.at(image.ravel(), at, values[inside].astype(image.dtype))
        return image


class NorthUpRaster:
    """Collects a scene's edges on the map, and writes them when it has all."""

    def __init__(self, job: Job) -> None:
        self._grid = grid = MapGrid(job.scene, str(job.options.crs))
        self._cog = Cog(job, EDGES, grid.shape, grid.crs, grid.transform)
        self._edges, self._crossings = _Marks(job.spool()), _Marks(job.spool())
        self._blocks = RowBlocks(job.scene.window.shape, _BLOCK_HEIGHT, self._collect)
        self._above = np.full((1, job.scene.window.width), INVALID, np.uint8)
        self._row = 0

    def add(self, strip: Strip) -> None:
        self._blocks.add(strip.edges)

    def finish(self) -> None:
        self._collect(np.full_like(self._above, INVALID))  # closes the outline
        height, width = self._grid.shape
        for top in range(0, height, TILE):
            rows = min(TILE, height - top)
            turns = self._crossings.paint(np.zeros((rows, width), np.int8), top, np.add)
            valid = np.cumsum(turns, axis=1, dtype=np.int8) != 0
            drawn = np.zeros((rows + 2 * LINK_REACH, width), np.uint8)
            edges = _thinned(self._edges.paint(drawn, top - LINK_REACH, np.maximum))
            edges = edges[LINK_REACH:-LINK_REACH]
            edges[(edges == NO_EDGE) & ~valid] = INVALID
            self._cog.add(edges)
        self._cog.finish()

    def _collect(self, block: np.ndarray) -> None:
        framed = np.pad(np.vstack([self._above, block]), ((0, 0), (1, 1)), constant_values=INVALID)
        origin = np.array([-1, self._row - 1])
        self._above, self._row = block[-1:].copy(), self._row + len(block)

        pixels, values, ends = _neighbour_pairs(framed)
        placed = np.floor(self._grid.place(pixels + origin + 0.5))
        pair, drawn = _draw(placed[ends[0]], placed[ends[1]])
        self._edges.add(drawn[:, 1], drawn[:, 0], values[ends].max(axis=0)[pair])

        starts, stops = (self._grid.place(corners + origin) for corners in _outline(framed))
        self._crossings.add(*_row_crossings(starts, stops))


def _neighbour_pairs(framed: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Edge pixels' positions and values, and the pairs (2, N) of them to join.

    The first row was seen before. Corners join only where no side neighbour does it, and a pixel
    with no earlier neighbour is paired with itself.
    """
    stride = framed.shape[1]
    is_edge = ((framed != NO_EDGE) & (framed != INVALID)).ravel()
    pixels = np.flatnonzero(is_edge)
    new = pixels[pixels >= stride]
    left, above, right = is_edge[new - 1], is_edge[new - stride], is_edge[new + 1]
    joins = {
        1: left,
        stride: above,
        stride + 1: is_edge[new - stride - 1] & ~above & ~left,
        stride - 1: is_edge[new - stride + 1] & ~above & ~right,
    }
    joins[0] = ~np.any(list(joins.values()), axis=0)
    ends = np.hstack([(new[joined], new[joined] - back) for back, joined in joins.items()])
    positions = np.column_stack(np.divmod(pixels, stride)[::-1])
    return positions, framed.ravel()[pixels], np.searchsorted(pixels, ends)


def _draw(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pixels on straight lines between pixels, and the line that each is on."""
    steps = np.abs(stops - starts).max(axis=1).astype(np.intp)
    line, step = _enumerate_each(steps + 1)
    along = step / np.maximum(steps, 1)[line]
    return line, np.floor(starts[line] + (stops - starts)[line] * along[:, None] + 0.5)


def _outline(framed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The starts and stops of the pixel sides between valid and invalid, with valid on one hand."""
    valid = framed != INVALID
    starts, stops = [], []
    for before, after, shift, side in (
        (valid[:-1], valid[1:], (0, 1), (1, 0)),
        (valid[1:, 1:], valid[1:, :-1], (1, 1), (0, 1)),
    ):
        rows, cols = np.divmod(np.flatnonzero(before != after), before.shape[1])
        corners, forward = np.column_stack([cols, rows]) + shift, after[rows, cols, None]
        starts.append(corners + ~forward * side)
        stops.append(corners + forward * side)
    return np.vstack(starts), np.vstack(stops)


def _row_crossings(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, ...]:
    """Where segments cross the middle of a row: the row, the next column, and up or down as ±1."""
    first, last = np.ceil(starts[:, 1] - 0.5), np.ceil(stops[:, 1] - 0.5)
    line, step = _enumerate_each(np.abs(last - first).astype(np.intp))
    rows = np.minimum(first, last)[line] + step
    (x, y), (dx, dy) = starts[line].T, (stops - starts)[line].T
    cols = np.ceil(x + (rows + 0.5 - y) * dx / dy - 0.5)
    return rows, np.maximum(cols, 0), np.sign(dy)


def _enumerate_each(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All pairs (i, j) with j below `counts[i]`."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]


def _thinned(drawn: np.ndarray) -> np.ndarray:
    """The drawn lines, one pixel wide again where they came to lie side by side."""
    pixels, stride = drawn.ravel(), drawn.shape[1]
    # Two diagonals that cross leave a block of four, which `link` opens if it has a way round.
    corners = np.flatnonzero(pixels[stride + 1 : -stride - 1] != NO_EDGE) + stride + 1
    for offset in (1, stride, stride + 1, -stride - 1):
        corners = corners[pixels[corners + offset] != NO_EDGE]
    corners = corners[(corners + 1) % stride > 1]  # not wrapped round the sides
    pixels[corners - stride] = np.maximum(pixels[corners - stride], pixels[corners])
    return drawn * link((drawn != NO_EDGE) * np.uint8(STRONG))
