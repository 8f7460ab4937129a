"""A PNG of the edges over the scene, in true ground proportions."""

import numpy as np
from PIL import Image

from sar_edges.outputs.backdrop import Backdrop
from sar_edges.outputs.blocks import RowBlocks
from sar_edges.outputs.colours import edge_colours
from sar_edges.outputs.destination import Destination
from sar_edges.outputs.drawing import redraw
from sar_edges.outputs.workers import InOrder
from sar_edges.strip import INVALID, STRONGEST

_BLOCK_HEIGHT = 256
_BLOCKS_AHEAD = 2
_STRONG = 0.5  # no edge below this strength is opaque, even if the scene has no stronger one
_FAINTEST = 0.35  # an edge's least opacity, before the picture is reduced
_BOLD_ZOOM = 3  # from this enlargement on, edges are two pixels wide

_Sums = tuple[int, np.ndarray, np.ndarray]  # a first cell; edge pixels and their values from there


class Picture:
    """Takes the rows of an edge map, while its `backdrop` is given those of the amplitude."""

    def __init__(self, destination: Destination) -> None:
        self.backdrop, shape = Backdrop(destination), destination.scene.window.shape
        self._cell_side = float(np.sqrt(np.prod(np.divide(shape, self.backdrop.cells))))
        self._counts, self._totals = np.zeros((2, *self.backdrop.cells), np.float32)
        self._tasks = InOrder(destination.workers, self._accumulate, _BLOCKS_AHEAD)
        self._blocks, self._row = RowBlocks(shape, _BLOCK_HEIGHT, self._submit), 0

    def add(self, rows: np.ndarray) -> None:
        self.backdrop.valid.add(rows != INVALID)
        self._blocks.add(rows)

    def finish(self) -> None:
        self._tasks.finish()
        values = np.rint(self._totals / np.maximum(self._counts, 1)).astype(np.uint8)
        fading = _opacities(values, self._cell_side)
        if self.backdrop.cells == self.backdrop.shape:
            # A line right across a cell hides all of its grey, and a speck little.
            opacity = fading[values] * np.minimum(self._counts / int(self._cell_side), 1)
        else:
            values = _enlarged(values, self.backdrop.shape)
            opacity = fading[values]
        colours = Image.fromarray(values)
        colours.putpalette(edge_colours(_strengths()).tobytes())
        image = self.backdrop.image()
        image.paste(colours, mask=Image.fromarray((255 * opacity + 0.5).astype(np.uint8)))
        self.backdrop.save(image)

    def _submit(self, block: np.ndarray) -> None:
        self._tasks.submit(self._sum, block, self._row)
        self._row += len(block)

    def _sum(self, block: np.ndarray, top: int) -> _Sums:
        grid, width = self.backdrop.valid, self.backdrop.cells[1]
        rows, cols = np.divmod(np.flatnonzero(block - np.uint8(1) < STRONGEST), block.shape[1])
        first = grid.cell_row[top] * width
        cells = grid.cell_row[top + rows] * width + grid.cell_col[cols] - first
        return first, np.bincount(cells), np.bincount(cells, block[rows, cols])

    def _accumulate(self, sums: _Sums) -> None:
        first, counts, totals = sums
        self._counts.ravel()[first : first + len(counts)] += counts
        self._totals.ravel()[first : first + len(counts)] += totals


def _strengths() -> np.ndarray:
    """The strength that each of the 256 values stands for."""
    return np.clip((np.arange(256, dtype=np.float32) - 1) / (STRONGEST - 1), 0, 1)


def _opacities(values: np.ndarray, cell_side: float) -> np.ndarray:
    """The opacity of each of the 256 values: weak edges let the scene show through.

    The more a scene is reduced, the more they fade, or they would hide all its land.
    """
    counts = np.cumsum(np.bincount(values[values > 0], minlength=256))
    strong = max(_strengths()[np.searchsorted(counts, 0.95 * counts[-1])], _STRONG)
    opacity = _FAINTEST + (1 - _FAINTEST) * np.minimum(_strengths() / strong, 1)
    return opacity ** float(min(1 + np.log2(cell_side), 4)) * (np.arange(256) > 0)


def _enlarged(values: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """An edge map on a finer grid, where its lines are still thin."""
    zoom = np.divide(shape, values.shape)[::-1]
    rows, cols, drawn = redraw(np.pad(values, 1), lambda centres: (centres - 1) * zoom)
    enlarged = np.zeros(shape, np.uint8)
    for up, left in np.ndindex((2, 2) if zoom.min() >= _BOLD_ZOOM else (1, 1)):
        np.maximum.at(enlarged, (rows - up, cols - left), drawn)
    return enlarged
