"""Bands as they are stored."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sar_edges.scenes.sample import Sample
from sar_edges.window import Window


@dataclass
class Band:
    """One band as it is stored, with what its file says about it."""

    read: Callable[[Window], np.ndarray]  # may give a view of the user's array
    shape: tuple[int, int]
    dtype: np.dtype  # with two fields, for complex samples whose parts are not float32 or float64
    name: str = ""
    unit: str = ""
    nodata: float | None = None
    gain: float = 1.0
    offset: float = 0.0
    title: str = ""  # a longer name, which may state the scale
    mask: Callable[[Window], np.ndarray] | None = None  # true where valid
    convention: tuple[str, str] | None = None  # the scale that its producer uses, and who that is
    block_rows: int = 1  # rows that are best read together

    @property
    def is_complex(self) -> bool:
        return self.dtype.kind == "c" or self.dtype.names is not None

    @property
    def is_integer(self) -> bool:
        """Whether its values, or their parts, are whole numbers."""
        part = self.dtype[0] if self.dtype.names else self.dtype
        return part.kind in "iu" and (self.gain, self.offset) == (1, 0)

    def values(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """Physical values, and where the file says that they are valid."""
        values = self.read(window)
        valid = np.ones(values.shape, bool) if self.mask is None else self.mask(window)
        if values.dtype.names:
            values = _from_fields(values)
        with np.errstate(over="ignore", invalid="ignore"):
            if self.nodata is not None and not np.isnan(self.nodata):
                valid &= values != float(self.nodata)
                if values.dtype.kind == "c" and self.nodata:
                    valid &= values != complex(self.nodata, self.nodata)
            if (self.gain, self.offset) != (1, 0):
                values = values * np.float64(self.gain) + self.offset
        return values, valid

    @cached_property
    def sample(self) -> Sample:
        return Sample(self.values, self.shape, in_blocks=self.block_rows > 16)


def parts(values: np.ndarray) -> np.ndarray:
    """A view of complex samples in which real and imaginary parts alternate along each row."""
    part = values.dtype[0] if values.dtype.names else values.real.dtype
    return (values if values.strides[-1] == values.itemsize else values.copy()).view(part)


def _from_fields(values: np.ndarray) -> np.ndarray:
    first, second = values.dtype[0], values.dtype[1]
    if first == second and values.itemsize == 2 * first.itemsize <= 8:
        return parts(values).astype(np.float32).view(np.complex64)
    return _complex(*(values[name] for name in values.dtype.names or ()))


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
        if not valid.all():
            joined[~valid] = np.nan
        return joined

    return Band(read, real.shape, np.dtype(np.complex64), real.name, block_rows=real.block_rows)
