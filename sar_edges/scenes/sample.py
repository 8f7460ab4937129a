"""A few thousand of a band's values, from all over it, by which the whole band is judged."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from sar_edges.window import Window

_PATCH = 64
_VALUES = 16384
_BORDER_SPANS, _BORDER_SPAN = 8, 128  # on each side of the image
_FILL_RUN = 12  # equal values in a line, which speckle never gives
_PLATEAU_RUN = 32  # the same where filtering or rounding makes neighbours equal
_ROUNDING = 1e-5
_MAX_FILLS = 4
_LAG = 3  # pixels: beyond most of speckle's correlation
_LEAST_TURNS = 0.04  # peaks and troughs per pixel; white speckle has 0.67


class Sample:
    """It is taken from the full grid, so the window that is selected makes no difference.

    `read` gives a window's physical values and where they are valid. If the band is stored
    `in_blocks`, each of which is decoded whole, less of its border is looked at.
    """

    def __init__(
        self,
        read: Callable[[Window], tuple[np.ndarray, np.ndarray]],
        shape: tuple[int, int],
        in_blocks: bool,
    ) -> None:
        self._read, self._shape, self._in_blocks = read, shape, in_blocks

    @cached_property
    def line(self) -> np.ndarray:
        """Rows of the band, end to end, with NaN between them and where nothing is valid."""
        for count, wanted in ((4, _VALUES), (24, 16 * _VALUES)):  # look closer if nearly empty
            rows, cols = (_spans(size, count, _PATCH) for size in self._shape)
            patches = [Window(col, row, w, h) for row, h in rows for col, w in cols]
            step = sum(each.width * each.height for each in patches) // wanted | 1
            line = np.concatenate([self._lines(each, np.s_[::step]) for each in patches])
            if np.count_nonzero(np.abs(line) > 0) >= _PATCH or step == 1:
                break
        return line

    @cached_property
    def values(self) -> np.ndarray:
        """The real values that are neither zero nor fill."""
        return self._signal[~np.isnan(self._signal)]

    @cached_property
    def triples(self) -> np.ndarray:
        """Such values (3, n), as they follow one another a few pixels apart."""
        line = self._signal
        triples = np.stack([line[: -2 * _LAG], line[_LAG:-_LAG], line[2 * _LAG :]])
        return triples[:, ~np.isnan(triples).any(axis=0)]

    @cached_property
    def is_clean(self) -> bool:
        """Whether it is a picture without speckle, in which a constant area is ground."""
        values, lengths = _runs(_real(self.line))
        if min(self._shape) < 2 * _LAG or not (np.abs(values) > 0).any():
            return False
        drawn = ~np.isnan(values) & (values != 0) & (values != values[lengths.argmax()])
        middle = values[1:-1]
        turns = (middle > values[:-2]) == (middle > values[2:])
        turns &= drawn[:-2] & drawn[1:-1] & drawn[2:]
        return bool(turns.sum() <= _LEAST_TURNS * lengths[drawn].sum())

    @cached_property
    def fills(self) -> tuple[complex, ...]:
        """The values other than zero that fill a speckled band where it has no data.

        Such a value is constant along the image's border or beside nodata, or far from all others.
        """
        if self.is_clean:
            return ()
        values, lengths = _runs(self.line)
        rim, rim_lengths = _runs(self._border())
        nodata = np.isnan(values)
        nodata &= np.roll(nodata, 1) | np.roll(nodata, -1)  # a lone NaN only ends a row
        beside_nodata = np.roll(nodata, 1) | np.roll(nodata, -1)
        found = np.concatenate([rim, values])
        runs = np.concatenate([rim_lengths, lengths * beside_nodata])
        repeated = np.isfinite(found) & (found != 0) & (np.concatenate([rim_lengths, lengths]) > 1)
        solid = np.isin(values, found[runs >= _FILL_RUN])
        ground = np.isfinite(values) & (values != 0) & ~solid
        if not repeated.any() or not ground.any():
            return ()
        on_rim = np.arange(len(found))[repeated] < len(rim)
        found, runs, others = found[repeated], runs[repeated], _real(values[ground])
        level, (low, high) = _real(found), np.percentile(others, [2, 98])
        if np.mean(lengths[ground] > 3) > 0.01:
            is_fill = (runs >= _PLATEAU_RUN) & ((level < others.min()) | (level > others.max()))
        else:
            is_fill = runs >= _FILL_RUN
        is_fill |= (level < low - 2 * (high - low)) | (np.abs(level) < low / 1000)
        is_fill |= on_rim & (level > high + 10 * (high - low))
        fills, counts = np.unique(found[is_fill], return_counts=True)
        return tuple(fills[np.argsort(-counts)[:_MAX_FILLS]].tolist())

    @cached_property
    def unclipped_level(self) -> float:
        """The typical sample that is left in ground that was clipped to zero; 0 if none was."""
        values, lengths = _runs(self.line.clip(0))
        zeros = (values == 0) & (lengths > 2)
        specks = values[1:-1][zeros[:-2] & zeros[2:] & (values[1:-1] > 0)]
        return float(np.median(specks)) if specks.size > 2 else 0.0

    @cached_property
    def _signal(self) -> np.ndarray:
        empty = np.any([is_fill(self.line, value) for value in (0, *self.fills)], axis=0)
        return np.where(empty, np.nan, _real(self.line))

    def _border(self) -> np.ndarray:
        height, width = self._shape
        count = _BORDER_SPANS // 2 if self._in_blocks else _BORDER_SPANS
        down, across = (_spans(size, count, _BORDER_SPAN, True) for size in self._shape)
        sides = [Window(col, row, w, 1) for row in (0, height - 1) for col, w in across]
        sides += [Window(col, row, 1, h) for row, h in down for col in (0, width - 1)]
        return np.concatenate([self._lines(side, np.s_[:]) for side in sides])

    def _lines(self, window: Window, rows: slice) -> np.ndarray:
        values, valid = (each.T if window.width == 1 else each[rows] for each in self._read(window))
        lines = np.full((len(values), values.shape[1] + 1), np.nan, np.result_type(values, float))
        np.copyto(lines[:, :-1], values, where=valid & np.isfinite(values))
        return lines.ravel()


def is_fill(values: np.ndarray, fill: complex) -> np.ndarray:
    """Where values equal a fill value, but for the rounding that resampling adds to it."""
    if values.dtype.kind != "f" or not fill:
        return values == fill
    low, high = sorted(fill.real * (1 + side * _ROUNDING) for side in (-1, 1))
    return (values >= low) & (values <= high)


def _spans(size: int, count: int, length: int, to_ends: bool = False) -> list[tuple[int, int]]:
    """The start and length of pieces spread over an axis, or all of it if it is short."""
    if size <= 2 * count * length:
        return [(0, size)]
    if to_ends:
        return [(index * (size - length) // (count - 1), length) for index in range(count)]
    return [((2 * i + 1) * size // (2 * count) - length // 2, length) for i in range(count)]


def _runs(line: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The value and length of each run of equal values. Each NaN is a run."""
    starts = np.flatnonzero(np.concatenate([[True], line[1:] != line[:-1]]))
    return line[starts], np.diff(starts, append=len(line))


def _real(values: np.ndarray) -> np.ndarray:
    return np.abs(values) if values.dtype.kind == "c" else values
