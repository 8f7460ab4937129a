"""Stored samples, and their conversion to amplitude and validity."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sar_edges.scenes import kernels
from sar_edges.scenes.scene import Channel, Pixels, widened
from sar_edges.window import Window

_PATCH = 64
_SAMPLES = 4096
_PIECE = 2**19  # pixels converted at a time: large temporaries cost page faults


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
    block_rows: int = 1  # rows that are best read together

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
            found = np.concatenate([v[valid & (v != 0) & np.isfinite(v)] for v, valid in patches])
            if found.size >= _PATCH or max(self.shape) <= 2 * count * _PATCH:
                break
        return found[:: found.size // _SAMPLES | 1]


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

    def read(window: Window, phase: bool = False) -> Pixels:
        padded = widened(window, kernels.FILL_RUN, kernels.FILL_RUN, band.shape)
        amplitude = np.empty(padded.shape, np.complex64 if phase else np.float32)
        valid, zero = np.empty(padded.shape, bool), np.empty(padded.shape, bool)
        step = max(_PIECE // padded.width // band.block_rows, 1) * band.block_rows
        for top in range(padded.row - padded.row % step, padded.row + padded.height, step):
            piece = padded.intersection(padded._replace(row=top, height=step)) or padded
            rows = piece.within(padded).slices
            values, valid[rows] = band.values(piece)
            _convert(values, scale, amplitude[rows], valid[rows], zero[rows])
        if zero.any():
            kernels.clear_fill(zero, amplitude, valid)
        inside = window.within(padded).slices
        return amplitude[inside], valid[inside]

    return read


def _convert(
    values: np.ndarray, scale: str, amplitude: np.ndarray, valid: np.ndarray, zero: np.ndarray
) -> None:
    """Fill in amplitude and where it may be zero fill, and invalidate what is not finite."""
    exact = np.result_type(values, np.float32)
    with np.errstate(all="ignore"):
        if amplitude.dtype.kind == "c":
            amplitude[:] = values
        elif values.dtype.kind == "c":
            np.abs(values, out=amplitude)
        elif scale == "db":
            np.exp(np.multiply(values, np.log(10) / 20, dtype=float), out=amplitude)
        elif scale == "intensity":  # subtracting noise leaves some samples below zero
            np.sqrt(np.maximum(values, 0, dtype=exact), out=amplitude)
        else:
            np.maximum(values, 0, dtype=exact, out=amplitude)
    np.equal(amplitude, 0, out=zero)
    if scale == "db":
        zero |= values == 0  # fill that was added after the conversion
    valid &= np.isfinite(amplitude)
    if not valid.all():
        np.copyto(amplitude, 0, where=~valid)
