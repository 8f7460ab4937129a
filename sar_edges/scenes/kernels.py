"""The loops over pixels that NumPy cannot do in one pass."""

import numpy as np
from numba import njit

FILL_RUN = 16  # this many zeros in a row or a column are fill, not dark samples
_BORDER_RUN = 4  # or this many, where they touch the border of the image


@njit(cache=True, nogil=True, fastmath=True)
def integer_modulus(pairs: np.ndarray) -> np.ndarray:
    """The modulus of CInt16 samples, each packed in an int32."""
    modulus = np.empty(pairs.shape, np.float32)
    for row in range(pairs.shape[0]):
        line, out = pairs[row], modulus[row]
        for col in range(line.size):
            real, imaginary = np.float32(np.int16(line[col])), np.float32(np.int16(line[col] >> 16))
            out[col] = np.sqrt(real * real + imaginary * imaginary)
    return modulus


@njit(cache=True, nogil=True, inline="always")
def _is_fill(start: int, stop: int, size: int) -> bool:
    return stop - start >= (_BORDER_RUN if start == 0 or stop == size else FILL_RUN)


@njit(cache=True, nogil=True)
def clear_fill(zero: np.ndarray, amplitude: np.ndarray, valid: np.ndarray) -> None:
    """Invalidate long runs of zeros. Exact for pixels FILL_RUN from any side that was cut."""
    height, width = zero.shape
    for row in range(height):
        line = zero[row]
        stop = 0
        while stop < width:
            start = stop
            while np.uint64(start) < np.uint64(width) and not line[np.uint64(start)]:
                start += 1
            stop = start
            while stop < width and line[stop]:
                stop += 1
            across = _is_fill(start, stop, width)
            for col in range(start, stop):
                top, bottom = row, row + 1
                if not across:
                    while top > 0 and row - top < FILL_RUN and zero[top - 1, col]:
                        top -= 1
                    while bottom < height and bottom - top < FILL_RUN and zero[bottom, col]:
                        bottom += 1
                if across or _is_fill(top, bottom, height):
                    valid[row, col] = False
                    amplitude[row, col] = 0


@njit(cache=True, nogil=True)
def average_intensity(
    amplitude: np.ndarray, valid: np.ndarray, down: int, across: int
) -> tuple[np.ndarray, np.ndarray]:
    """The root of mean intensity over the valid samples of each cell, if at least half are."""
    height, width = amplitude.shape[0] // down, amplitude.shape[1] // across
    mean = np.zeros((height, width), np.float32)
    enough = np.zeros((height, width), np.bool_)
    power = np.empty(width * across, np.float64)
    count = np.empty(width * across, np.int32)
    for row in range(height):
        power[:] = 0
        count[:] = 0
        for line in range(row * down, (row + 1) * down):
            for col in range(width * across):
                power[col] += np.float64(amplitude[line, col]) ** 2
                count[col] += valid[line, col]
        for cell in range(width):
            total, samples = 0.0, 0
            for col in range(cell * across, (cell + 1) * across):
                total += power[col]
                samples += count[col]
            if 2 * samples >= down * across:
                mean[row, cell] = np.sqrt(total / samples)
                enough[row, cell] = True
    return mean, enough
