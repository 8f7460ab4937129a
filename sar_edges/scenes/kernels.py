"""The loops that NumPy cannot do in one pass."""

import numpy as np
from numba import njit

FILL_RUN = 16  # this many zeros in a row or a column are fill, not dark samples
_BORDER_RUN = 4  # or this many, where they touch the border of the image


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


@njit(cache=True, nogil=True)
def dark_lead(lines: np.ndarray, limit: float) -> np.ndarray:
    """For each line, where a start darker than `limit` gives way to brighter samples.

    That is 0 where the start is bright or merely zero, and -1 where the whole line is dark.
    It is the least point of the running sum of (sample - limit), which noise hardly moves.
    """
    ends = np.full(lines.shape[0], -1, np.int64)
    for index in range(lines.shape[0]):
        rise, end, deficit, darkness = 0.0, 0, 0.0, 0.0
        for position in range(lines.shape[1]):
            excess = min(lines[index, position], 2 * limit) - limit
            deficit -= excess if lines[index, position] > 0 else 0
            rise += excess
            if rise < 0:
                rise, end, darkness = 0.0, position + 1, deficit
            elif rise > 8 * limit:
                ends[index] = end if darkness > 2 * limit else 0
                break
    return ends


@njit(cache=True, nogil=True, inline="always")
def _interval(knots: np.ndarray, at: float, hint: int) -> int:
    if knots[hint] <= at < knots[hint + 1]:  # the vertices of a line come in runs
        return hint
    return min(max(int(np.searchsorted(knots, at, side="right")) - 1, 0), len(knots) - 2)


@njit(cache=True, nogil=True, error_model="numpy")
def bilinear(
    knot_rows: np.ndarray,
    knot_cols: np.ndarray,
    values: np.ndarray,
    rows: np.ndarray,
    cols: np.ndarray,
) -> np.ndarray:
    """Interpolate values (rows, cols, k) between rising knots, and extrapolate beyond them."""
    found = np.empty((len(rows), values.shape[2]))
    i = j = 0
    for point in range(len(rows)):
        i, j = _interval(knot_rows, rows[point], i), _interval(knot_cols, cols[point], j)
        v = (rows[point] - knot_rows[i]) / (knot_rows[i + 1] - knot_rows[i])
        u = (cols[point] - knot_cols[j]) / (knot_cols[j + 1] - knot_cols[j])
        for k in range(values.shape[2]):
            top = values[i, j, k] * (1 - u) + values[i, j + 1, k] * u
            bottom = values[i + 1, j, k] * (1 - u) + values[i + 1, j + 1, k] * u
            found[point, k] = top * (1 - v) + bottom * v
    return found
