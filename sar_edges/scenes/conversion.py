"""From a stored band to samples and their validity."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from sar_edges.scenes import fill
from sar_edges.scenes.bands import Band, parts
from sar_edges.scenes.fringes import DEPTH, find_fringes
from sar_edges.scenes.sample import Sample, is_fill
from sar_edges.scenes.scene import Pixels, blank, widened
from sar_edges.window import Window

_PIECE = 2**18  # pixels converted at a time, so that temporary arrays stay in the CPU's cache
_MARGIN = fill.LEAST_EXTENT  # in which to see whether a window is near fill or nodata
# The values whose amplitude float32 rounds to zero, and to infinity.
_LIMITS = {"amplitude": (0, 3.4e38), "intensity": (0, 1.1e77), "db": (-880, 770)}
_BLACK = {"amplitude": 0.1, "intensity": 0.01}  # of a clean picture: 20 dB under its darkest grey
_MAX_PART = np.float32(2e38)
_COMPLEX_INT16 = np.dtype("i2,i2")


class BandChannel:
    """A band as a channel. Which pixels are valid does not depend on the windows that are read.

    With `as_focused`, the band is as a SAR processor wrote it: its fill is zero, and it has been
    neither clipped nor resampled. Without `find_fill`, only what the band declares is invalid.
    """

    def __init__(
        self, band: Band, scale: str, *, as_focused: bool = False, find_fill: bool = True
    ) -> None:
        self.band, self.scale = band, scale
        # Complex samples are never a picture, and a sample of compressed ones is dear.
        sampled = find_fill and not as_focused and not (band.is_complex and band.block_rows > 16)
        self.find_fill = find_fill and not (sampled and band.sample.is_clean)
        self.fills = band.sample.fills if sampled else ()
        self.fills += (0.0,) * (scale == "db")  # fill that was added after the conversion
        self.floor = _floor(band.sample, scale) if sampled else 0
        self.as_focused = as_focused or (band.is_complex and band.is_integer)

    def __call__(self, window: Window, phase: bool = False) -> Pixels:
        pixels = blank(window, phase, np.empty)
        self.read_into(window, *pixels)
        return pixels

    def read_into(self, window: Window, samples: np.ndarray, valid: np.ndarray) -> None:
        """Write a window's amplitude, or its complex samples, and validity into these arrays."""
        padded = widened(window, _MARGIN * self.find_fill, self.band.shape)
        empty = self._convert(padded, window, samples, valid)
        if not (self.find_fill and empty.any()):
            return
        if self.as_focused:
            areas = fill.large_areas(empty, padded, self.band.shape)
            _invalidate(samples, valid, areas[window.within(padded).slices])
            return
        for zone in _zones(empty, padded, window, valid):
            inside = zone.within(window).slices
            _invalidate(samples[inside], valid[inside], self._unusable(zone))

    def _unusable(self, zone: Window) -> np.ndarray:
        """The fill and the fringes in a zone, judged with all the context that they depend on."""
        wider = widened(zone, fill.REACH, self.band.shape)
        left, top = wider.col % fill.ALIGNMENT, wider.row % fill.ALIGNMENT
        context = Window(wider.col - left, wider.row - top, wider.width + left, wider.height + top)
        amplitude, known = blank(context, allocate=np.empty)
        empty = self._convert(context, context, amplitude, known)
        areas = fill.large_areas(empty.copy(), context, self.band.shape)
        outside = fill.without_dark_ground(areas, empty, known)
        unusable = outside | find_fringes(amplitude, known, areas, outside)
        return unusable[zone.within(context).slices]

    def _convert(
        self, padded: Window, window: Window, samples: np.ndarray, valid: np.ndarray
    ) -> np.ndarray:
        """Convert a window, and say which pixels of a wider one are nodata or may be fill."""
        empty, block = np.empty(padded.shape, bool), self.band.block_rows
        step = max(_PIECE // padded.width // block, 1) * block
        for top in range(padded.row - padded.row % step, padded.row + padded.height, step):
            piece = padded.intersection(padded._replace(row=top, height=step)) or padded
            values, known = self._values(piece)
            with np.errstate(all="ignore"):
                known = self._classify(values, known, empty[piece.within(padded).slices])
                if part := piece.intersection(window):
                    source, target = part.within(piece).slices, part.within(window).slices
                    if self.floor:
                        values = np.where(values > 0, values, self.floor)
                    _to_samples(values[source], self.scale, samples[target])
                    valid[target] = True if known is None else known[source]
                    if known is not None and not known.all():
                        np.copyto(samples[target], 0, where=~known[source])
        return empty

    def _values(self, window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        """The values, and where they are known. Integers that all are stay as they were stored."""
        band = self.band
        if band.is_integer and band.nodata is None and band.mask is None:
            values = band.read(window)
            if not values.dtype.names or values.dtype == _COMPLEX_INT16:
                return values, None
        return band.values(window)

    def _classify(
        self, values: np.ndarray, known: np.ndarray | None, empty: np.ndarray
    ) -> np.ndarray | None:
        """Fill in `empty`, and give `known` without what is not finite."""
        fills: Iterable[Any] = self.fills
        if values.dtype == _COMPLEX_INT16:  # each sample is compared as one word
            values = parts(values).view(np.int32)
            fills = np.array([(v.real, v.imag) for v in fills], _COMPLEX_INT16).view(np.int32)
            np.equal(values, 0, out=empty)
        elif values.dtype.kind == "c":
            halves = parts(values)
            np.equal((halves == 0).view(np.uint16), 0x0101, out=empty)  # both parts at once
            if not -_MAX_PART < halves.min() <= halves.max() < _MAX_PART:
                known = _both(known, (np.abs(halves) < _MAX_PART).view(np.uint16) == 0x0101)
        else:
            least, most = _LIMITS[self.scale]
            np.less_equal(values, least, out=empty)
            if values.dtype.kind == "f" or self.scale == "db":
                known = _both(known, values < most)
        for value in fills:
            empty |= is_fill(values, value)
        if known is not None:
            empty |= ~known
        return known


def _floor(sample: Sample, scale: str) -> float:
    """What a valid zero stands for. Beside a true zero, any sample is an infinite contrast."""
    if scale not in _BLACK:
        return 0
    if sample.is_clean:
        drawn = sample.values[sample.values > 0]
        return float(drawn.min()) * _BLACK[scale] if drawn.size else 0
    return sample.unclipped_level


def _both(known: np.ndarray | None, finite: np.ndarray) -> np.ndarray:
    return finite if known is None else np.logical_and(known, finite, out=finite)


def _to_samples(values: np.ndarray, scale: str, samples: np.ndarray) -> None:
    exact = np.float32 if values.dtype.names else np.result_type(values, np.float32)
    if values.dtype.names and samples.dtype.kind == "c":
        samples.view(np.float32)[:] = parts(values)
    elif values.dtype.names:
        np.abs(parts(values).astype(np.float32).view(np.complex64), out=samples)
    elif samples.dtype.kind == "c":
        samples[:] = values
    elif values.dtype.kind == "c":
        np.abs(values, out=samples)
    elif scale == "db":
        np.exp(np.multiply(values, np.log(10) / 20, dtype=exact), out=samples)
    elif scale == "intensity":  # subtracting noise leaves some samples below zero
        np.sqrt(np.maximum(values, 0, dtype=exact), out=samples)
    elif values.dtype.kind == "u":
        samples[:] = values
    else:
        np.maximum(values, 0, dtype=exact, out=samples)


def _zones(
    empty: np.ndarray, padded: Window, window: Window, valid: np.ndarray
) -> Iterator[Window]:
    """Parts of a window that together hold all its fill and fringes. Most windows have none."""
    fill.erase_small(empty, _MARGIN - DEPTH)
    matters = empty.any(axis=0)
    if not matters.any():
        return
    matters = np.convolve(matters, np.ones(2 * DEPTH + 1))[DEPTH:-DEPTH] > 0
    left = window.col - padded.col
    for first, stop in _groups(matters[left : left + window.width] & valid.any(axis=0)):
        near = empty[:, max(left + first - DEPTH, 0) : left + stop + DEPTH]
        top, bottom = np.flatnonzero(near.any(axis=1))[[0, -1]].tolist()
        height = bottom + 1 - top + 2 * DEPTH
        zone = Window(window.col + first, padded.row + top - DEPTH, stop - first, height)
        if inside := window.intersection(zone):
            yield inside


def _groups(columns: np.ndarray) -> list[tuple[int, int]]:
    """The start and stop of each group of marked columns that lie close together."""
    marked = np.flatnonzero(columns)
    groups = np.split(marked, np.flatnonzero(np.diff(marked) > 2 * fill.REACH) + 1)
    return [(int(group[0]), int(group[-1]) + 1) for group in groups if group.size]


def _invalidate(samples: np.ndarray, valid: np.ndarray, unusable: np.ndarray) -> None:
    for first, stop in _groups(np.asarray(unusable.any(axis=0))):
        np.copyto(samples[:, first:stop], 0, where=unusable[:, first:stop])
        valid[:, first:stop] &= ~unusable[:, first:stop]
