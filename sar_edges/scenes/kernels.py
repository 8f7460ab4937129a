"""The loops that NumPy cannot do in one pass."""

import numpy as np

from sar_edges.compiled import kernel


@kernel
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


@kernel
def dark_border_widths(lines: np.ndarray, limit: float, widest: int) -> np.ndarray:
    """For each line, where a start darker than `limit` gives way to brighter samples.

    That is 0 where the start is bright or merely zero, and -1 where more than `widest` samples or
    all of them are dark. It is the least point of the running sum of (sample - limit), which noise
    hardly moves.
    """
    ends = np.full(lines.shape[0], -1, np.int64)
    for index in range(lines.shape[0]):
        rise, end, deficit, darkness, width = 0.0, 0, 0.0, 0.0, 0
        for position in range(lines.shape[1]):
            excess = min(lines[index, position], 2 * limit) - limit
            if lines[index, position] > 0:
                deficit -= excess
                width += 1
            rise += excess
            if rise < 0:
                rise, end, darkness = 0.0, position + 1, deficit
                if width > widest:
                    break
            elif rise > 8 * limit:
                ends[index] = end if darkness > 2 * limit else 0
                break
    return ends


@kernel(inline="always")
def _interval(knots: np.ndarray, at: float, hint: int) -> int:
    if knots[hint] <= at < knots[hint + 1]:  # the vertices of a line come in runs
        return hint
    return min(max(int(np.searchsorted(knots, at, side="right")) - 1, 0), len(knots) - 2)


@kernel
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
