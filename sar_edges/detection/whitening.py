"""Getting more looks out of complex samples, by undoing the processor's window.

The filter must be centred on the spectrum, which in TOPS modes sweeps along azimuth. Its centre is
the phase between neighbours, summed over cells that are fixed to the scene.
"""

from collections.abc import Iterable

import numpy as np

from sar_edges.compiled import kernel
from sar_edges.speckle import WHITENING_LAGS, WHITENING_REACH, whitening_taps

CELL = 32
SWEEP_ROWS = 8  # over which the centre in azimuth is taken as steady
Taps = tuple[np.ndarray, np.ndarray]  # down the rows, then across


def estimate_taps(blocks: Iterable[np.ndarray]) -> Taps:
    """The filters for the spectrum that these blocks of complex samples show."""
    blocks = [block for block in blocks if min(block.shape) >= CELL + WHITENING_LAGS]
    down, across = (
        np.concatenate([np.empty((WHITENING_LAGS, 0)), *lines], 1)
        for lines in (
            [_correlations(block, SWEEP_ROWS) for block in blocks],
            [_correlations(np.ascontiguousarray(block.T), CELL) for block in blocks],
        )
    )
    white = np.eye(WHITENING_LAGS)[0]
    # The median is that of speckle, whatever a few bright lines hold.
    return tuple(  # type: ignore[return-value]
        whitening_taps(np.median(each, 1) if each.size else white) for each in (down, across)
    )


def _correlations(samples: np.ndarray, steady: int) -> np.ndarray:
    """For each row, its correlation with the next rows, once the spectrum is centred."""
    samples = samples / max(float(np.abs(samples).max()), 1e-30)  # squares must not overflow
    rows, conjugate = len(samples) - WHITENING_LAGS + 1, samples.conj()
    products = [
        np.einsum("ij,ij->i", samples[lag:], conjugate[: len(samples) - lag])
        for lag in range(WHITENING_LAGS)
    ]
    turns = np.exp(-1j * np.angle(np.convolve(products[1], np.ones(steady + 1), "same")))
    powers, correlations = products[0].real, []
    for lag, product in enumerate(products):
        # The turn between two rows is the sum of those between the neighbours on the way.
        centred = product[:rows] * np.prod([turns[step:][:rows] for step in range(lag)], 0)
        with np.errstate(invalid="ignore", divide="ignore"):
            correlations.append(centred.real / np.sqrt(powers[:rows] * powers[lag:][:rows]))
    return np.array(correlations)[:, np.isfinite(correlations).all(0)]


def whiten(samples: np.ndarray, taps: Taps) -> tuple[np.ndarray, np.ndarray]:
    """The amplitude of a complex64 tile before and after the filter. Its sides are whole cells."""
    height, width = samples.shape
    amplitude, whitened = (np.empty((height, width), np.float32) for _ in range(2))
    rim = SWEEP_ROWS // 2
    _whiten(
        np.ascontiguousarray(samples).view(np.float32),
        np.array([each[WHITENING_REACH:] for each in taps], np.float32),
        np.zeros((2, CELL + 2 * rim, width + 2 * rim), np.float32),
        np.zeros((2, CELL + 2 * rim, width // CELL), np.float32),
        np.zeros((8, width + 2 * rim), np.float32),
        amplitude,
        whitened,
    )
    return amplitude, whitened


@kernel
def _whiten(
    samples: np.ndarray,
    taps: np.ndarray,
    parts: np.ndarray,
    turns: np.ndarray,
    lines: np.ndarray,
    amplitude: np.ndarray,
    whitened: np.ndarray,
) -> None:
    """Works on one row of cells at a time, whose real and imaginary `parts` stay in the cache."""
    height, width = amplitude.shape
    rim, stride = SWEEP_ROWS // 2, parts.shape[2]
    real, imaginary = parts[0].ravel(), parts[1].ravel()
    down, across, half, whole = lines[0:2], lines[2:4], lines[4:6], lines[6:8]
    for top in range(0, height, CELL):
        for row in range(CELL + 2 * rim):
            y = top + row - rim
            source, within = samples[min(max(y, 0), height - 1)], np.float32(0 <= y < height)
            re, im = real[row * stride + rim :], imaginary[row * stride + rim :]
            for x in range(width):
                re[x], im[x] = within * source[2 * x], within * source[2 * x + 1]
        for row in range(CELL + 2 * rim - 1):
            for cell in range(width // CELL):
                at = row * stride + rim + cell * CELL
                turns[0, row, cell], turns[1, row, cell] = _turn(real, imaginary, at, stride, CELL)
        for cell in range(width // CELL):
            cos = sin = np.float32(0)
            for row in range(rim, rim + CELL):  # each half of the cell in turn: one may be nodata
                at = row * stride + rim + cell * CELL + row % 2 * (CELL // 2 - 1)
                re_sum, im_sum = _turn(real, imaginary, at, 1, CELL // 2)
                cos, sin = cos + re_sum, sin + im_sum
            _fill_unit(across, cell, cos, sin)
        for row in range(CELL):
            for cell in range(width // CELL):
                cos = sin = np.float32(0)
                for other in range(row, row + SWEEP_ROWS):
                    cos, sin = cos + turns[0, other, cell], sin + turns[1, other, cell]
                _fill_unit(down, cell, cos, sin)
            at = (row + rim) * stride + rim
            _filter(real, imaginary, at, stride, down, taps[0], half[0, rim:], half[1, rim:])
            _filter(half[0], half[1], rim, 1, across, taps[1], whole[0], whole[1])
            _modulus(real[at:], imaginary[at:], amplitude[top + row])
            _modulus(whole[0], whole[1], whitened[top + row])


@kernel(fastmath={"reassoc", "contract"})
def _turn(
    real: np.ndarray, imaginary: np.ndarray, at: int, step: int, count: int
) -> tuple[np.float32, np.float32]:
    """The sum of each sample's conjugate times the sample one step on."""
    cos = sin = np.float32(0)
    for x in range(count):
        here, there = np.uintp(at + x), np.uintp(at + step + x)
        cos += real[there] * real[here] + imaginary[there] * imaginary[here]
        sin += imaginary[there] * real[here] - real[there] * imaginary[here]
    return cos, sin


@kernel(inline="always")
def _fill_unit(unit: np.ndarray, cell: int, cos: np.float32, sin: np.float32) -> None:
    length = np.sqrt(np.float64(cos) ** 2 + np.float64(sin) ** 2) + 1e-300
    cos, sin = np.float32(cos / length), np.float32(sin / length)
    for x in range(CELL):
        unit[0, np.uintp(cell * CELL + x)] = cos
    for x in range(CELL):
        unit[1, np.uintp(cell * CELL + x)] = sin


@kernel(fastmath={"contract"})
def _filter(
    real: np.ndarray,
    imaginary: np.ndarray,
    at: int,
    step: int,
    unit: np.ndarray,
    taps: np.ndarray,
    out_real: np.ndarray,
    out_imaginary: np.ndarray,
) -> None:
    """One row through an even filter, each of whose taps is turned back by its lag times `unit`."""
    width = unit.shape[1] - SWEEP_ROWS
    for first, second, sign, out in (
        (real, imaginary, np.float32(1), out_real),
        (imaginary, real, np.float32(-1), out_imaginary),
    ):
        centre, tap1, tap2, tap3 = taps[0], taps[1], taps[2], taps[3]
        for x in range(width):
            cos, sin = unit[0, x], sign * unit[1, x]
            cos2, sin2 = cos * cos - sin * sin, (cos + cos) * sin
            cos3, sin3 = cos2 * cos - sin2 * sin, sin2 * cos + cos2 * sin
            out[x] = (
                centre * first[np.uintp(at + x)]
                + tap1 * _pair(first, second, at + x, step, cos, sin)
                + tap2 * _pair(first, second, at + x, 2 * step, cos2, sin2)
                + tap3 * _pair(first, second, at + x, 3 * step, cos3, sin3)
            )


@kernel(fastmath={"contract"})
def _pair(
    first: np.ndarray, second: np.ndarray, at: int, step: int, cos: np.float32, sin: np.float32
) -> np.float32:
    before, after = np.uintp(at - step), np.uintp(at + step)
    return cos * (first[after] + first[before]) + sin * (second[after] - second[before])


@kernel
def _modulus(real: np.ndarray, imaginary: np.ndarray, out: np.ndarray) -> None:
    for x in range(len(out)):
        out[x] = np.sqrt(real[x] * real[x] + imaginary[x] * imaginary[x])
