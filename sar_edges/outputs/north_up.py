"""Edges on a north-up map grid.

They are drawn there afresh, and thinned again. Validity travels as its outline, and is filled in by
winding number. Both need only the mapping from pixels to the ground, so terrain is no special case.
"""

import numpy as np

from sar_edges.linking import LINK_REACH, STRONG, link
from sar_edges.outputs.blocks import RowBlocks
from sar_edges.outputs.cog import TILE, Cog
from sar_edges.outputs.destination import Destination
from sar_edges.outputs.drawing import redraw, row_crossings
from sar_edges.outputs.map_grid import MapGrid
from sar_edges.outputs.marks import Marks, Packed
from sar_edges.outputs.raster import EDGES
from sar_edges.outputs.workers import InOrder
from sar_edges.strip import INVALID, NO_EDGE

_BLOCK_HEIGHT = 128
_MOST_AHEAD = 4  # blocks in threads


class NorthUpRaster:
    """Collects a scene's edges on the map, and writes them when it has all."""

    def __init__(self, destination: Destination) -> None:
        scene, self._workers = destination.scene, destination.workers
        self._grid = grid = MapGrid(scene, str(destination.options.crs))
        self._cog = Cog(destination, EDGES, grid.shape, grid.crs, grid.transform)
        self._edges = Marks(destination.spool(), grid.shape)
        self._crossings = Marks(destination.spool(), (grid.shape[0], grid.shape[1] + 1))
        self._ahead = min(self._workers.threads, _MOST_AHEAD)
        self._placing = InOrder(self._workers, self._store, self._ahead)
        self._blocks = RowBlocks(scene.window.shape, _BLOCK_HEIGHT, self._submit)
        self._above = np.full((1, scene.window.width), INVALID, np.uint8)
        self._row = 0

    def add(self, rows: np.ndarray) -> None:
        self._blocks.add(rows)

    def finish(self) -> None:
        self._submit(np.full_like(self._above, INVALID))  # closes the outline
        self._placing.finish()
        drawing = InOrder(self._workers, self._cog.add, self._ahead)
        for top in range(0, self._grid.shape[0], TILE):
            drawing.submit(self._draw, top, min(TILE, self._grid.shape[0] - top))
        drawing.finish()
        self._cog.finish()

    def _submit(self, block: np.ndarray) -> None:
        self._placing.submit(self._place, self._above, block, self._row)
        self._above, self._row = block[-1:], self._row + len(block)

    def _place(self, above: np.ndarray, block: np.ndarray, top: int) -> tuple[Packed, Packed]:
        def place(pixels: np.ndarray) -> np.ndarray:
            return self._grid.place(pixels + np.array([-1, top - 1]))

        framed = np.pad(np.vstack([above, block]), ((0, 0), (1, 1)), constant_values=INVALID)
        starts, stops = map(place, _outline(framed))
        side, *cells = row_crossings(starts, stops, self._grid.shape[1])
        turns = np.sign(stops[side, 1] - starts[side, 1]).astype(np.int8).view(np.uint8)
        crossings = *cells, turns
        return self._edges.pack(*redraw(framed, place)), self._crossings.pack(*crossings)

    def _store(self, placed: tuple[Packed, Packed]) -> None:
        self._edges.add(placed[0])
        self._crossings.add(placed[1])

    def _draw(self, top: int, height: int) -> np.ndarray:
        width = self._grid.shape[1]
        drawn = np.zeros((height + 2 * LINK_REACH, width), np.uint8)
        np.maximum.at(drawn.ravel(), *self._edges.read(top - LINK_REACH, len(drawn)))
        edges = _thinned(drawn)[LINK_REACH:-LINK_REACH]

        places, turns = self._crossings.read(top, height)
        order = np.argsort(places)
        invalid = np.append(0, np.cumsum(turns.view(np.int8)[order])) == 0
        runs = np.diff(places[order], prepend=0, append=height * (width + 1))
        invalid = np.repeat(invalid, runs).reshape(height, -1)[:, :width]
        return edges | (invalid & (edges == NO_EDGE)) * np.uint8(INVALID)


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
