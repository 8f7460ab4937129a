"""A PNG of the edges over the scene, in true ground proportions, reduced as it streams by."""

import numpy as np
from PIL import Image, PngImagePlugin

from sar_edges.errors import UsageError
from sar_edges.outputs.blocks import RowBlocks
from sar_edges.outputs.colours import edge_colours
from sar_edges.outputs.writer import Job
from sar_edges.strip import INVALID, STRONGEST, Strip

LONGEST_SIDE = 3000
SMALL_SIDE = 1024  # below it, oblong pixels are stretched rather than averaged
_BLOCK_HEIGHT = 64
_STRETCH = 1, 99.5  # the percentiles that become black and the lightest grey
_LIGHTEST = 190  # leaves the edges as the brightest thing
_GAMMA = 1.6


def picture_shape(shape: tuple[int, int], spacing: tuple[float, float] | None) -> tuple[int, int]:
    """The rows and columns of a picture whose pixels are square on the ground."""
    down, across = spacing or (1.0, 1.0)
    height, width = shape[0] * down, shape[1] * across
    pixel = np.clip(max(height, width) / SMALL_SIDE, min(down, across), max(down, across))
    pixel = max(pixel, max(height, width) / LONGEST_SIDE)
    return max(1, round(height / pixel)), max(1, round(width / pixel))


class Picture:
    """Sums the scene into cells: the picture's pixels, or the scene's where those are larger."""

    def __init__(self, job: Job) -> None:
        self._job, shape = job, job.scene.window.shape
        self._shape = picture_shape(shape, job.scene.spacing)
        rows, cols = cells = np.minimum(self._shape, shape)
        self._cell_side = float(np.sqrt(np.prod(shape / cells)))
        self._cell_row = ((np.arange(shape[0]) + 0.5) * rows / shape[0]).astype(np.intp)
        self._cell_col = ((np.arange(shape[1]) + 0.5) * cols / shape[1]).astype(np.intp)
        self._sums = np.zeros((4, rows, cols), np.float32)
        self._amplitude, self._valid, self._edges, self._edge_values = self._sums
        self._edge_blocks = RowBlocks(shape, _BLOCK_HEIGHT, self._add_edges)
        self._amplitude_blocks = RowBlocks(shape, _BLOCK_HEIGHT, self._add_amplitude)
        self._edge_row = self._amplitude_row = 0

    def add(self, strip: Strip) -> None:
        if strip.amplitude is None:
            raise UsageError("a picture needs strips that hold their amplitude")
        self._edge_blocks.add(strip.edges)
        self._amplitude_blocks.add(strip.amplitude)

    def finish(self) -> None:
        grey = _greys(self._amplitude / np.maximum(self._valid, 1), self._valid > 0)
        strength = (self._edge_values / np.maximum(self._edges, 1) - 1) / (STRONGEST - 1)
        cover = _cover(self._edges, strength, self._cell_side)
        colours = Image.fromarray(_bytes(255 * strength))
        colours.putpalette(edge_colours(np.linspace(0, 1, 256)).tobytes())
        image = Image.fromarray(grey).convert("RGB")
        image.paste(colours.convert("RGB"), mask=Image.fromarray(_bytes(255 * cover)))
        if not self._valid.all():
            image.putalpha(Image.fromarray(self._valid > 0))
        text = PngImagePlugin.PngInfo()
        for name, value in self._job.tags.items():
            text.add_itxt(name, value)
        image = image.resize(self._shape[::-1], Image.Resampling.BILINEAR)
        with self._job.path.open("wb") as file:
            image.save(file, "PNG", pnginfo=text, compress_level=3)

    def _add_amplitude(self, block: np.ndarray) -> None:
        self._sum(self._amplitude, block, self._amplitude_row)
        self._amplitude_row += len(block)

    def _add_edges(self, block: np.ndarray) -> None:
        self._sum(self._valid, block != INVALID, self._edge_row)
        rows, cols = np.divmod(np.flatnonzero(block - np.uint8(1) < STRONGEST), block.shape[1])
        cells = self._cell_row[self._edge_row + rows] * self._edges.shape[1] + self._cell_col[cols]
        np.add.at(self._edges.ravel(), cells, np.float32(1))
        np.add.at(self._edge_values.ravel(), cells, block[rows, cols].astype(np.float32))
        self._edge_row += len(block)

    def _sum(self, total: np.ndarray, block: np.ndarray, top: int) -> None:
        first_cols = np.flatnonzero(np.diff(self._cell_col, prepend=-1))
        rows, firsts = np.unique(self._cell_row[top : top + len(block)], return_index=True)
        for row, part in zip(rows, np.split(block, firsts[1:]), strict=True):
            total[row] += np.add.reduceat(part.sum(axis=0, dtype=np.float32), first_cols)


def _cover(edge_pixels: np.ndarray, strength: np.ndarray, cell_side: float) -> np.ndarray:
    """How much of each cell's grey the edges hide: all for a line right across, little for a speck.

    The more a scene is reduced, the more its weaker edges fade, or they would hide all its land.
    """
    cover = np.minimum(edge_pixels / int(cell_side), 1)
    if cell_side < 2 or not cover.any():
        return cover
    strong = max(float(np.percentile(strength[cover > 0], 95)), 0.01)
    return cover * np.clip(strength / strong, 0.1, 1) ** float(min(np.log2(cell_side), 3))


def _greys(amplitude: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Decibels stretched between percentiles, so that no gain or bright target matters."""
    lit = amplitude[valid & (amplitude > 0)]
    if not lit.size:
        return np.zeros(amplitude.shape, np.uint8)
    dark, light = np.percentile(lit, _STRETCH).tolist()
    light = max(light, 2 * dark)
    level = np.log(np.clip(amplitude, dark, light) / dark) / np.float32(np.log(light / dark))
    return _bytes(_LIGHTEST * np.maximum(level, 0) ** _GAMMA)


def _bytes(values: np.ndarray) -> np.ndarray:
    return np.clip(values + 0.5, 0, 255).astype(np.uint8)


create = Picture
