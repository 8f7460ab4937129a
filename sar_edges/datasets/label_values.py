"""From a label raster's values to edges, whether it shows drawn lines or classes of ground."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from sar_edges.brightness import full_scale
from sar_edges.datasets.labels import Kind, LabelReading

WIDEST_LINE = 6  # pixels
NARROWEST_AREA = 11  # pixels
RIM = 4  # pixels of unlabelled ground that count round an outline, so that a near miss is seen


class LabelValues(NamedTuple):
    """A label raster's one value for each pixel, and where it has one. Both are (H, W)."""

    values: np.ndarray
    known: np.ndarray
    zero_is_outside: bool = False  # zeros are unlabelled ground, but what they surround has an edge

    @classmethod
    def of(cls, bands: np.ndarray, nodata: float | None, reading: LabelReading) -> "LabelValues":
        """From the (H, W, bands) of a file."""
        values = _one_band(bands)
        unlabelled = [value for value in (nodata, reading.ignore) if value is not None]
        # Shapes are usually rasterised with nodata=0, so zeros stay known here.
        known = (values >= 0) & ~np.isin(values, [value for value in unlabelled if value])
        found = cls(np.where(known, values, 0), known, 0 in unlabelled)
        if found.is_blank and not known.all():
            # In a drawing of two values, either may have been saved as nodata.
            for lines in (known, values == nodata):
                if _are_lines(lines):
                    return cls(lines.astype(float), np.ones_like(known))
        return found

    @property
    def is_blank(self) -> bool:
        labelled = self.values[self.known]
        return not labelled.size or labelled.min() == labelled.max()

    def apparent_kind(self) -> Kind | None:
        """Edges if what stands out from the ground is thin, classes if it is wide, else None."""
        labelled = self.values[self.known]
        distinct, counts = np.unique(labelled, return_counts=True)
        marked = self.known & (self.values != distinct[counts.argmax()])
        if _share_in_squares(self.values, marked, NARROWEST_AREA) > 0.4:
            return "classes"
        if counts.max() < labelled.size / 2 and _share_in_squares(self.values, marked, 3) > 0.7:
            return "classes"  # small parcels, with no ground between them
        ground = (np.median(labelled) - distinct[0]) / (distinct[-1] - distinct[0])
        is_thin = _share_in_squares(self.values, marked, WIDEST_LINE + 1) < 0.1
        return "edges" if is_thin and not 0.1 < ground < 0.9 else None

    @property
    def is_dark_on_bright(self) -> bool:
        labelled = self.values[self.known]
        return bool(2 * np.median(labelled) > labelled.min() + labelled.max())

    def drawn_edges(self) -> np.ndarray:
        """The lines in 0..1, and -1 where unknown. A grey line is one that fewer people drew."""
        if self.is_blank:
            return self.known - np.float32(1)
        labelled = self.values[self.known]
        lines = labelled.max() - labelled if self.is_dark_on_bright else labelled - labelled.min()
        peak = lines.max()
        white = full_scale(peak)
        if not lines[lines < peak].any() or peak > white or 1 < peak < white / 2:
            white = peak  # the lines have one value, or small numbers that are not shades
        edges = np.full(self.known.shape, -1, np.float32)
        edges[self.known] = lines / white
        return edges

    def boundaries(self) -> np.ndarray:
        """1 on both sides of where two classes meet, 0 within them, and -1 where unknown."""
        values, known = self.values, self.known
        edges = np.zeros(known.shape, bool)
        for first, second in (np.s_[:-1], np.s_[1:]), (np.s_[:, :-1], np.s_[:, 1:]):
            differ = (values[first] != values[second]) & known[first] & known[second]
            edges[first] |= differ
            edges[second] |= differ
        if self.zero_is_outside:
            known = known & with_rim(values != 0)
        return np.where(known, edges, np.float32(-1))


def with_rim(labelled: np.ndarray) -> np.ndarray:
    """The labelled ground, widened by the rim that counts with it."""
    return ndimage.maximum_filter(labelled, 2 * RIM + 1)


def _one_band(bands: np.ndarray) -> np.ndarray:
    """Grey as it is, and colours by their brightness, with a fraction that tells them apart."""
    if bands.shape[-1] in (2, 4):
        bands, alpha = bands[..., :-1], bands[..., -1]
        if not alpha.all():  # drawn on a clear layer, whose own colour means nothing
            drawn = bands[alpha > 0]
            if (drawn == drawn[:1]).all():
                return alpha.astype(float)
            return (_one_band(bands) + 1) * (alpha > 0)
    if (bands == bands[..., :1]).all():
        return bands[..., 0].astype(float)
    shade = bands @ 256.0 ** -np.arange(2, 2 + bands.shape[-1])
    return bands.mean(-1) + shade


def _are_lines(marked: np.ndarray) -> bool:
    return bool(marked.any()) and _share_in_squares(marked, marked, WIDEST_LINE + 1) < 0.1


def _share_in_squares(values: np.ndarray, marked: np.ndarray, side: int) -> float:
    """The share of the marked pixels that some square of one value covers."""
    flat = ndimage.minimum_filter(values, side) == ndimage.maximum_filter(values, side)
    return float(ndimage.maximum_filter(flat, side)[marked].mean())
