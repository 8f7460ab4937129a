"""Stored samples, and their conversion to amplitude and validity."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sar_edges.scenes import kernels
from sar_edges.scenes.scene import Channel, Pixels, widened
from sar_edges.window import Window

_PATCH = 64


@dataclass
class Band:
    """One band as it is stored, with what its file says about it."""

    read: Callable[[Window], np.ndarray]  # may give a view of the user's array
    shape: tuple[int, int]
    dtype: np.dtype
    name: str = ""
    unit: str = ""
    nodata: float | None = None
    gain: float = 1.0
    offset: float = 0.0
    mask: Callable[[Window], np.ndarray] | None = None  # true where valid
    convention: tuple[str, str] | None = None  # the scale that its producer uses, and who that is

    @property
    def is_complex(self) -> bool:
        return self.dtype.kind == "c" or self.dtype.names is not None

    def values(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """Physical values, and where the file says that they are valid."""
        values = self.read(window)
        valid = np.ones(values.shape, bool) if self.mask is None else self.mask(window)
        if values.dtype.names:
            values = _complex(*(values[part] for part in values.dtype.names))
        with np.errstate(over="ignore", invalid="ignore"):
            if self.nodata is not None and not np.isnan(self.nodata):
                valid &= values != self.nodata
                if values.dtype.kind == "c" and self.nodata:
                    valid &= values != complex(self.nodata, self.nodata)
            if (self.gain, self.offset) != (1, 0):
                values = values * np.float64(self.gain) + self.offset
        return values, valid

    @cached_property
    def sample(self) -> np.ndarray:
        """Finite, non-zero real values from all over the band, whatever window is selected."""
        found = np.empty(0)
        for count in (4, 24):  # look closer where nearly all is empty
            patches = [self.values(patch) for patch in _patches(self.shape, count)]
            found = np.concatenate([values[valid] for values, valid in patches]).astype(float)
            found = found[np.isfinite(found) & (found != 0)]
            if found.size >= _PATCH or max(self.shape) <= count * _PATCH:
                break
        return found


def _patches(shape: tuple[int, int], count: int) -> list[Window]:
    def spans(size: int) -> list[tuple[int, int]]:
        if size <= 2 * count * _PATCH:
            return [(0, size)]
        return [((2 * i + 1) * size // (2 * count) - _PATCH // 2, _PATCH) for i in range(count)]

    return [Window(c, r, w, h) for r, h in spans(shape[0]) for c, w in spans(shape[1])]


def _complex(real: np.ndarray, imaginary: np.ndarray) -> np.ndarray:
    joined = np.empty(real.shape, np.result_type(real, imaginary, np.complex64))
    joined.real, joined.imag = real, imaginary
    return joined


def paired(real: Band, imaginary: Band) -> Band:
    """The complex band that an I/Q pair stands for."""

    def read(window: Window) -> np.ndarray:
        (i, i_valid), (q, q_valid) = real.values(window), imaginary.values(window)
        joined = _complex(i, q)
        # One part equal to a nodata of 0 is an ordinary sample.
        valid = i_valid | q_valid if real.nodata == 0 else i_valid & q_valid
        joined[~valid] = np.nan
        return joined

    return Band(read, real.shape, np.dtype(np.complex64), real.name)


def amplitude_channel(band: Band, scale: str) -> Channel:
    """Read a band as amplitude. Zero fill is told from dark samples alike in every window."""

    def read(window: Window) -> Pixels:
        padded = widened(window, kernels.FILL_RUN, kernels.FILL_RUN, band.shape)
        values, valid = band.values(padded)
        amplitude = _amplitude(values, scale)
        zero = amplitude == 0
        if scale == "db":
            zero |= values == 0  # fill that was added after the conversion
        if values.dtype.kind in "fc" or scale == "db":
            valid &= np.isfinite(amplitude)
        if not valid.all():
            np.copyto(amplitude, 0, where=~valid)
        if zero.any():
            kernels.clear_fill(np.ascontiguousarray(zero), amplitude, valid)
        inside = window.within(padded).slices
        return amplitude[inside], valid[inside]

    return read


def _amplitude(values: np.ndarray, scale: str) -> np.ndarray:
    amplitude = np.empty(values.shape, np.float32)
    exact = np.result_type(values, np.float32)
    with np.errstate(all="ignore"):
        if values.dtype.kind == "c":
            return np.abs(values, out=amplitude)
        if scale == "db":
            return np.exp(np.multiply(values, np.log(10) / 20, dtype=float), out=amplitude)
        if values.dtype.kind in "if":  # subtracting noise leaves some samples below zero
            values = np.maximum(values, 0, dtype=exact)
        if scale == "intensity":
            return np.sqrt(values, out=amplitude, dtype=exact)
        amplitude[...] = values
    return amplitude
