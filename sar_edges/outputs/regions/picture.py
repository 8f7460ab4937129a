"""A PNG of the regions over the scene, coloured by their mean dB, with a histogram of those."""

import math

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from sar_edges.outputs.backdrop import Backdrop
from sar_edges.outputs.destination import Destination
from sar_edges.partition import Partition, Runs

_RAMP = np.array([(20, 40, 200), (0, 160, 210), (60, 180, 70), (240, 210, 50), (240, 70, 40)])
_TINT = 0.45  # how much of the scene a region's colour hides
_OUTLINE = (255, 255, 255)
_RANGE = 0.2, 99.5  # the percentiles of the area that the colours span
_BINS = 80
_LEAST_WIDTH = 480  # that the legend needs


class RegionPicture:
    """Its `backdrop` takes the rows of the scene's amplitude and validity."""

    def __init__(self, destination: Destination) -> None:
        self.backdrop = Backdrop(destination)
        self._channel = " in channel 1" if destination.scene.channels > 1 else ""

    def write(self, partition: Partition) -> None:
        image = self.backdrop.image()
        pixels, levels = (each[np.isfinite(partition.levels[1])] for each in partition.levels)
        span = _span(pixels, levels)
        labels = _sampled(partition.runs, self.backdrop.shape)
        colours = _colours(np.r_[span[0], partition.db[:, 0]], span)[np.maximum(labels, 0)]
        image.paste(Image.fromarray(colours), mask=_mask(labels > 0, _TINT))
        # The more a scene is reduced, the fainter its outlines, or they would hide all its land.
        reduction = math.sqrt(math.prod(partition.runs.shape) / labels.size)
        outlines = _mask(_outlines(labels), min(1.0, 1 / reduction))
        image.paste(Image.new("RGB", image.size, _OUTLINE), mask=outlines)

        title = f"Share of the scene by its regions' mean dB{self._channel}"
        legend = _legend(max(image.width, _LEAST_WIDTH), pixels, levels, span, title)
        whole = Image.new(image.mode, (legend.width, image.height + legend.height), "white")
        whole.paste(image)
        whole.paste(legend, (0, image.height))
        self.backdrop.save(whole)


def _sampled(runs: Runs, shape: tuple[int, int]) -> np.ndarray:
    """The label at the middle of each of a picture's pixels."""
    rows, cols = (
        ((np.arange(count) + 0.5) * size / count).astype(np.intp)
        for size, count in zip(runs.shape, shape, strict=True)
    )
    return np.array([runs.image(row, row + 1)[0, cols] for row in rows])


def _outlines(labels: np.ndarray) -> np.ndarray:
    """One pixel where two labels meet, but for the rim of the valid ground."""
    outlines = np.zeros(labels.shape, bool)
    for marks, rows in ((outlines, labels), (outlines.T, labels.T)):
        marks[1:] |= (rows[1:] != rows[:-1]) & (rows[1:] != 0) & (rows[:-1] != 0)
    return outlines


def _mask(where: np.ndarray, opacity: float) -> Image.Image:
    return Image.fromarray(where * np.uint8(255 * opacity))


def _span(pixels: np.ndarray, levels: np.ndarray) -> tuple[int, int]:
    """Whole decibels round nearly all of the scene's area."""
    if not len(levels):
        return -1, 1
    order = np.argsort(levels)
    shares = 100 * np.cumsum(pixels[order]) / pixels.sum()
    low, high = levels[order[np.searchsorted(shares, _RANGE)]]
    return math.floor(low) - 1, math.ceil(high) + 1


def _colours(levels: np.ndarray, span: tuple[int, int]) -> np.ndarray:
    stops, levels = np.linspace(*span, len(_RAMP)), np.nan_to_num(levels, nan=span[0])
    return np.column_stack([np.interp(levels, stops, part) for part in _RAMP.T]).astype(np.uint8)


def _legend(
    width: int, pixels: np.ndarray, levels: np.ndarray, span: tuple[int, int], title: str
) -> Image.Image:
    """A histogram over a colour scale. Its bars grow as a root, so that a small flood shows."""
    unit = max(width // 70, 13)  # the height of the text
    legend = Image.new("RGB", (width, 10 * unit), "white")
    draw, font = ImageDraw.Draw(legend), ImageFont.load_default(unit)
    draw.text((width / 2, unit), title, "black", font, "mm")
    counts, edges = np.histogram(np.clip(levels, *span), _BINS, span, weights=pixels)
    heights = 5 * unit * np.sqrt(counts / max(counts.max(), 1))
    sides, base = np.linspace(2 * unit, width - 2 * unit, _BINS + 1), 7 * unit
    for index, colour in enumerate(_colours((edges[1:] + edges[:-1]) / 2, span).tolist()):
        bar = sides[index], base - heights[index], sides[index + 1], base + unit / 2
        draw.rectangle(bar, tuple(colour))
    draw.line((sides[0], base, sides[-1], base), "white")
    fitting = (span[1] - span[0]) * 3 * unit / width
    step = next((each for each in (1, 2, 5, 10, 20, 50) if each >= fitting), 200)
    for level in range(-(-span[0] // step) * step, span[1] + 1, step):
        x = float(np.interp(level, span, sides[[0, -1]]))
        draw.line((x, base + unit / 2, x, base + unit), "black", 1 + unit // 24)
        draw.text((x, base + 1.2 * unit), str(level), "black", font, "mt")
    return legend
