"""From edge strength to lines one pixel wide.

Every step looks only a fixed distance around a pixel, so a block of a scene with `ridge_reach`
and `LINK_REACH` pixels of context gives exactly the edges that the whole scene gives.
"""

import numpy as np
from numba import njit

from sar_edges.linking import SLOPE, STRONG, WEAK, link

LOW_SHARE = 2 / 3  # the low threshold, as a share of the high one
ORIENTATION_RADIUS = 2  # of the window whose slopes tell which way a ridge runs
WAYS = ((0, 1), (1, 0), (1, 1), (1, -1))  # across a ridge, in rows and columns
_TIE = 1.01  # Dollár's allowance for nearly equal neighbours


def thin_edges(
    strength: np.ndarray, valid: np.ndarray, threshold: float | np.ndarray, radius: int
) -> np.ndarray:
    """All that detection does after the model. `threshold` is one value, or one per column."""
    return link(find_ridges(strength, valid, threshold, radius))


def ridge_reach(radius: int) -> int:
    """How far away a pixel's strength can still change `find_ridges`."""
    return max(radius + 2, ORIENTATION_RADIUS + 1) + 1


def find_ridges(
    strength: np.ndarray, valid: np.ndarray, threshold: float | np.ndarray, radius: int
) -> np.ndarray:
    """Grade the pixels that pass the low threshold as SLOPE, WEAK or STRONG; the rest are 0.

    A ridge pixel is the greatest within `radius` along whichever of its row, column and
    diagonals crosses the ridge most squarely. Unlike `suppress`, that never runs along a ridge.
    """
    strength = np.ascontiguousarray(strength, np.float32)
    high = np.full(strength.shape[1], threshold, np.float32)
    rim = ridge_reach(radius)
    smooth = np.zeros((len(strength) + 2 * rim, len(high) + 2 * rim), np.float32)
    # A frame of one NaN hides the outside from slopes, and is too thin to count as a fringe.
    smooth[rim - 1 : 1 - rim, rim - 1 : 1 - rim] = np.nan
    _smooth_valid(strength, np.ascontiguousarray(valid, np.bool_), smooth, rim)
    return _grade(strength, smooth, rim, high, radius)


def demote(grades: np.ndarray, strength: np.ndarray, high: np.ndarray) -> None:
    """Lower some grades, in place, to those that higher thresholds would have given."""
    grades[(grades == STRONG) & (strength < high)] = WEAK
    grades[strength < high * np.float32(LOW_SHARE)] = 0


@njit(cache=True, nogil=True, error_model="numpy")
def _smooth_valid(strength: np.ndarray, valid: np.ndarray, out: np.ndarray, rim: int) -> None:
    """A 3×3 triangle mean of the valid pixels. The others become NaN, which is never a slope."""
    height, width = strength.shape
    sums, weights = np.zeros(width + 2, np.float32), np.zeros(width + 2, np.float32)
    zero, two, nan = np.float32(0), np.float32(2), np.float32(np.nan)
    for y in range(height):
        sums[:], weights[:] = 0, 0
        for row in range(max(y - 1, 0), min(y + 2, height)):
            tap = np.float32(2 - abs(row - y))
            values, known = strength[row], valid[row]
            for x in range(width):
                value = values[x]
                sums[x + 1] += tap * value if known[x] else zero
                weights[x + 1] += tap if known[x] else zero
        line, known = out[y + rim, rim:], valid[y]
        for x in range(width):
            total = sums[x] + sums[x + 2] + two * sums[x + 1]
            mean = total / (weights[x] + weights[x + 2] + two * weights[x + 1])
            line[x] = mean if known[x] else nan


@njit(cache=True, nogil=True)
def _grade(
    strength: np.ndarray, smooth: np.ndarray, rim: int, high: np.ndarray, radius: int
) -> np.ndarray:
    """Its loops are free of branches, so that they vectorise and busy ground costs no more."""
    height, width = strength.shape
    grades = np.empty((height, width), np.uint8)
    flat, stride, side = smooth.ravel(), smooth.shape[1], 2 * ORIENTATION_RADIUS + 1
    tilts, terms = (
        np.empty((side, 2, width), np.float32),
        np.empty((2, width + side - 1), np.float32),
    )
    sums, peaks = np.empty((2, width), np.float32), np.empty((4, width), np.bool_)
    for y in range(1 - side, height):
        start = (y + rim) * stride + rim
        _tilt(flat, start + ORIENTATION_RADIUS * stride, stride, terms, tilts[y % side])
        if y < 0:
            continue
        total = sums.ravel()
        total[:] = 0
        for row in range(y + 1, y + 1 + side):
            tilt = tilts[row % side].ravel()
            for x in range(len(total)):
                total[x] += tilt[x]
        for way, (dy, dx) in enumerate(WAYS):
            steps = max(radius - abs(dy * dx), 1)  # a diagonal step is longer
            _find_peaks(flat, start, dy * stride + dx, steps, peaks[way])
        values, graded, here = strength[y], grades[y], flat[start:]
        for x in range(width):
            straight, slanted = sums[0, x], sums[1, x]
            way = 2 + (slanted < 0) if abs(slanted) > abs(straight) else 0 + (straight < 0)
            on_ridge = False
            for each in range(len(WAYS)):
                on_ridge |= peaks[each, x] & (way == each)
            grade = (STRONG if values[x] >= high[x] else WEAK) if on_ridge else SLOPE
            graded[x] = grade * ((here[x] >= 0) & (values[x] >= high[x] * np.float32(LOW_SHARE)))
    return grades


@njit(nogil=True)
def _tilt(smooth: np.ndarray, start: int, stride: int, terms: np.ndarray, out: np.ndarray) -> None:
    """The squares of the slopes near each pixel of a row, summed as complex numbers.

    Squaring doubles a slope's angle, so that the two sides of a ridge agree.
    """
    for x in range(terms.shape[1]):
        at = start + x - ORIENTATION_RADIUS
        across = smooth[np.uintp(at + 1)] - smooth[np.uintp(at - 1)]
        down = smooth[np.uintp(at + stride)] - smooth[np.uintp(at - stride)]
        real, imaginary = across * across - down * down, (across + across) * down
        terms[0, x] = real if real == real else np.float32(0)
        terms[1, x] = imaginary if real == real else np.float32(0)
    for part in range(2):
        for x in range(out.shape[1]):
            total = np.float32(0)
            for offset in range(2 * ORIENTATION_RADIUS + 1):
                total += terms[part, x + offset]
            out[part, x] = total


@njit(nogil=True)
def _find_peaks(smooth: np.ndarray, start: int, step: int, radius: int, out: np.ndarray) -> None:
    """Which pixels of a row are the greatest within `radius` steps. Of a tie, the first is.

    None is where two invalid pixels come next: resampling blends a fringe into the last valid ones.
    """
    here, before, after = smooth[start:], smooth[start - step :], smooth[start + step :]
    for x in range(len(out)):
        out[x] = (here[x] > before[x]) & (here[x] >= after[x])
    for distance in range(2, radius + 1):
        before, after = smooth[start - distance * step :], smooth[start + distance * step :]
        for x in range(len(out)):
            out[x] &= ~((before[x] > here[x]) | (after[x] > here[x]))
    for side in (-step, step):
        near, far = smooth[start + (radius + 1) * side :], smooth[start + (radius + 2) * side :]
        for x in range(len(out)):
            out[x] &= (near[x] == near[x]) | (far[x] == far[x])


def suppress(strength: np.ndarray, radius: int = 1) -> np.ndarray:
    """Dollár's non-maximum suppression, as benchmarks use it, without the fading of the border.

    Gives the lightly smoothed strength on ridges, and 0 elsewhere.
    """
    smooth = _triangle(np.asarray(strength, np.float32), 1)
    if min(smooth.shape) < 2:
        return smooth
    down, across = np.gradient(_triangle(smooth, 4))
    xx, (yy, xy) = np.gradient(across, axis=1), np.gradient(down)
    with np.errstate(divide="ignore", invalid="ignore"):
        normal = np.nan_to_num(np.arctan(yy * np.sign(-xy) / (xx + np.float32(1e-5))))
    return _keep_maxima(smooth, np.cos(normal), np.sin(normal), radius)


def _triangle(image: np.ndarray, radius: int) -> np.ndarray:
    taps = (radius + 1 - np.abs(np.arange(-radius, radius + 1))) / (radius + 1) ** 2
    for _ in range(2):
        padded = np.pad(image, ((radius, radius), (0, 0)), "symmetric")
        total = np.zeros(image.shape, np.float32)
        for offset, tap in enumerate(taps.tolist()):
            total += tap * padded[offset : offset + len(image)]
        image = np.ascontiguousarray(total.T)
    return image


@njit(cache=True, nogil=True)
def _keep_maxima(image: np.ndarray, cos: np.ndarray, sin: np.ndarray, radius: int) -> np.ndarray:
    height, width = image.shape
    kept = image.copy()
    for y in range(height):
        for x in range(width):
            for distance in range(-radius, radius + 1):
                if distance == 0 or kept[y, x] == 0:
                    continue
                u = min(max(x + distance * cos[y, x], 0.0), width - 1.001)
                v = min(max(y + distance * sin[y, x], 0.0), height - 1.001)
                col, row = int(u), int(v)
                upper = image[row, col] * (col + 1 - u) + image[row, col + 1] * (u - col)
                lower = image[row + 1, col] * (col + 1 - u) + image[row + 1, col + 1] * (u - col)
                if image[y, x] * _TIE < upper * (row + 1 - v) + lower * (v - row):
                    kept[y, x] = 0
    return kept
