"""The scene in grey, on which pictures are drawn. It is reduced as it streams by."""

import math

import numpy as np
from PIL import Image, PngImagePlugin

from sar_edges.outputs.blocks import RowBlocks
from sar_edges.outputs.destination import Destination
from sar_edges.outputs.workers import InOrder

LONGEST_SIDE = 3000
SMALL_SIDE = 1000  # a smaller picture is enlarged to this
_GREATEST_ZOOM = 16
_BLOCK_HEIGHT = 32
_BLOCKS_AHEAD = 16
_STRETCH = 1, 99.5  # the percentiles that become black and the lightest grey
_LIGHTEST = 170  # leaves what is drawn over it as the brightest thing
_GAMMA = 1.6


def picture_shape(shape: tuple[int, int], spacing: tuple[float, float] | None) -> tuple[int, int]:
    """The rows and columns of a picture whose pixels are square on the ground."""
    down, across = spacing or (1.0, 1.0)
    height, width = shape[0] * down, shape[1] * across
    longer, fine, coarse = max(height, width), min(down, across), max(down, across)
    pixel = max(min(longer / SMALL_SIDE, coarse), longer / LONGEST_SIDE)
    if pixel < fine:
        pixel = fine / min(math.ceil(fine / pixel), _GREATEST_ZOOM)
    return max(1, round(height / pixel)), max(1, round(width / pixel))


class CellSums:
    """Takes the rows of an image, and sums them into a grid of larger cells."""

    def __init__(self, destination: Destination, cells: tuple[int, int]) -> None:
        shape = destination.scene.window.shape
        self.cell_row, self.cell_col = (
            ((np.arange(size) + 0.5) * count / size).astype(np.intp)
            for size, count in zip(shape, cells, strict=True)
        )
        self._first_cols = np.flatnonzero(np.diff(self.cell_col, prepend=-1))
        self._sums, self._row = np.zeros(cells, np.float32), 0
        self._tasks = InOrder(destination.workers, self._accumulate, _BLOCKS_AHEAD)
        self.add = RowBlocks(shape, _BLOCK_HEIGHT, self._submit).add

    def finish(self) -> np.ndarray:
        self._tasks.finish()
        return self._sums

    def _submit(self, block: np.ndarray) -> None:
        self._tasks.submit(self._sum, block, self.cell_row[self._row : self._row + len(block)])
        self._row += len(block)

    def _sum(self, block: np.ndarray, rows: np.ndarray) -> tuple[int, np.ndarray]:
        if block.dtype == bool:
            block = block.view(np.uint8)
        parts = np.split(block, np.flatnonzero(np.diff(rows)) + 1)
        sums = np.array([part.sum(axis=0, dtype=block.dtype) for part in parts], np.float32)
        return rows[0], np.add.reduceat(sums, self._first_cols, axis=1)

    def _accumulate(self, summed: tuple[int, np.ndarray]) -> None:
        top, sums = summed
        self._sums[top : top + len(sums)] += sums


class Backdrop:
    """Takes the rows of a scene's amplitude and of its validity, each from top to bottom.

    They are averaged in `cells`: the picture's pixels, or the scene's where those are larger.
    """

    def __init__(self, destination: Destination) -> None:
        self._destination, scene = destination, destination.scene
        self.shape = rows, cols = picture_shape(scene.window.shape, scene.spacing)
        self.cells = min(rows, scene.window.height), min(cols, scene.window.width)
        self.amplitude = CellSums(destination, self.cells)
        self.valid = CellSums(destination, self.cells)

    def image(self) -> Image.Image:
        """The scene in `shape`, transparent where it is not valid."""
        counts = self.valid.finish()
        grey = _greys(self.amplitude.finish() / np.maximum(counts, 1), counts > 0)
        image = (
            Image.fromarray(grey).resize(self.shape[::-1], Image.Resampling.NEAREST).convert("RGB")
        )
        if not counts.all():
            image.putalpha(Image.fromarray(counts > 0).resize(image.size, Image.Resampling.NEAREST))
        return image

    def save(self, image: Image.Image) -> None:
        """Write the finished picture as a PNG, with the output's tags."""
        text = PngImagePlugin.PngInfo()
        for name, value in self._destination.tags.items():
            text.add_itxt(name, value)
        with self._destination.path.open("wb") as file:
            image.save(file, "PNG", pnginfo=text, compress_level=1)


def _greys(amplitude: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Decibels stretched between percentiles, so that no gain or bright target matters."""
    lit = amplitude[valid & (amplitude > 0)]
    if not lit.size:
        return np.zeros(amplitude.shape, np.uint8)
    dark, light = np.percentile(lit[:: 1 + lit.size // 500_000], _STRETCH).tolist()
    light = max(light, 2 * dark)
    level = np.log(np.clip(amplitude, dark, light) / dark) / np.float32(np.log(light / dark))
    return (_LIGHTEST * np.maximum(level, 0) ** _GAMMA + 0.5).astype(np.uint8)
