"""From edge strength to lines one pixel wide.

Every step looks only a fixed distance around a pixel, so a block of a scene with `ridge_reach`
and `LINK_REACH` pixels of context gives exactly the edges that the whole scene gives.
"""

import numpy as np

from sar_edges.compiled import kernel
from sar_edges.linking import SLOPE, STRONG, WEAK, link
from sar_edges.strip import INVALID, STRONGEST

LOW_SHARE = 2 / 3  # the low threshold, as a share of the high one
ORIENTATION_RADIUS = 2  # of the window whose slopes tell which way a ridge runs
_TIE = 1.01  # Dollár's allowance for nearly equal neighbours


def thin_edges(
    strength: np.ndarray, valid: np.ndarray, threshold: float | np.ndarray, radius: int
) -> np.ndarray:
    """All that detection does after the model. `threshold` is one value, or one per column."""
    high = np.full((1, strength.shape[1]), threshold, np.float32)
    ridges = find_ridges(strength, valid, radius, high.min() * LOW_SHARE)
    return link(grade(strength, valid, ridges, high, np.zeros(len(strength), np.intp))[0])


def ridge_reach(radius: int) -> int:
    """How far away a pixel's strength can still change `find_ridges`."""
    return max(radius, ORIENTATION_RADIUS + 1) + 1


def find_ridges(
    strength: np.ndarray, valid: np.ndarray, radius: int, least: float = 0
) -> np.ndarray:
    """Which pixels lie on a ridge. Those whose strength is below `least` may be passed over.

    A ridge pixel is the greatest within `radius` along whichever of its row, column and
    diagonals crosses the ridge most squarely. Unlike `suppress`, that never runs along a ridge.
    """
    strength, (height, width) = np.require(strength, np.float32, ["C", "W"]), strength.shape
    rim = ridge_reach(radius)
    smooth = np.empty((height + 2 * rim, width + 2 * rim), np.float32)
    smooth[:rim] = smooth[-rim:] = smooth[:, :rim] = smooth[:, -rim:] = np.nan
    lines = np.zeros((2, width + 2), np.float32)
    _smooth_valid(strength, np.require(valid, np.bool_, ["C", "W"]), smooth, rim, lines)
    ridges = np.zeros(strength.shape, bool)
    wanted = np.flatnonzero(strength >= np.float32(least * 0.999))
    _mark_ridges(smooth.ravel(), wanted, width, rim, radius, ridges.ravel())
    return ridges


def grade(
    strength: np.ndarray, valid: np.ndarray, ridges: np.ndarray, high: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Two planes: each pixel's grade, and the value that it would have in `Strip.edges`.

    A grade is 0 below the low threshold, else SLOPE, WEAK or STRONG. Row y of the pixels has the
    high thresholds in row `rows[y]` of `high`.
    """
    graded = np.empty((2, *strength.shape), np.uint8)
    numbers = (np.require(each, np.float32, ["C", "W"]) for each in (strength, high))
    flags = (np.require(each, np.bool_, ["C", "W"]) for each in (valid, ridges))
    _grade(*numbers, rows, *flags, graded)
    return graded


@kernel
def _smooth_valid(
    strength: np.ndarray, valid: np.ndarray, out: np.ndarray, rim: int, lines: np.ndarray
) -> None:
    """A 3×3 triangle mean of the valid pixels. The others become NaN, which is never a slope."""
    height, width = strength.shape
    sums, weights = lines[0], lines[1]
    zero, one, two, nan = np.float32(0), np.float32(1), np.float32(2), np.float32(np.nan)
    for y in range(height):
        up, down = y - (y > 0), y + (y + 1 < height)
        above, below = np.float32(up != y), np.float32(down != y)
        for x in range(width):
            a, b, c = strength[up, x], strength[y, x], strength[down, x]
            p, q, r = valid[up, x], valid[y, x], valid[down, x]
            total = (above * a if p else zero) + (two * b if q else zero)
            sums[x + 1] = total + (below * c if r else zero)
            weights[x + 1] = (above if p else zero) + (two if q else zero) + (below if r else zero)
        line = out[y + rim, rim:]
        for x in range(width):
            total = sums[x] + sums[x + 2] + two * sums[x + 1]
            mean = total / (weights[x] + weights[x + 2] + two * weights[x + 1])
            line[x] = mean * (one if valid[y, x] else nan)


@kernel
def _mark_ridges(
    smooth: np.ndarray, pixels: np.ndarray, width: int, rim: int, radius: int, out: np.ndarray
) -> None:
    """Test some pixels, given in order. Of two that tie across a ridge, the first is on it."""
    stride, row_end, shift = width + 2 * rim, width, rim * (width + 2 * rim) + rim
    for pixel in pixels:
        while pixel >= row_end:
            row_end, shift = row_end + width, shift + 2 * rim
        at = pixel + shift
        here, peaks = smooth[np.uintp(at)], 0
        steps = (1, stride, stride + 1, stride - 1)  # a row, a column and the two diagonals
        for way in range(4):
            step = steps[way]
            peak = (here > smooth[np.uintp(at - step)]) & (here >= smooth[np.uintp(at + step)])
            peaks |= peak << way
        for distance in range(2, radius + 1 if peaks else 0):
            for way in range(4 if distance < radius else 2):  # a diagonal step is longer
                offset = distance * steps[way]
                before, after = smooth[np.uintp(at - offset)], smooth[np.uintp(at + offset)]
                peaks &= ~(((before > here) | (after > here)) << way)
        if peaks:
            # Squared as a complex number, a slope is the same on both sides of a ridge.
            straight = slanted = np.float32(0)
            for dy in range(-ORIENTATION_RADIUS, ORIENTATION_RADIUS + 1):
                real = imaginary = np.float32(0)
                for dx in range(-ORIENTATION_RADIUS, ORIENTATION_RADIUS + 1):
                    near = at + dy * stride + dx
                    across = smooth[np.uintp(near + 1)] - smooth[np.uintp(near - 1)]
                    down = smooth[np.uintp(near + stride)] - smooth[np.uintp(near - stride)]
                    square = across * across - down * down
                    real += square if square == square else np.float32(0)
                    imaginary += (across + across) * down if square == square else np.float32(0)
                straight, slanted = straight + real, slanted + imaginary
            way = (3 if slanted < 0 else 2) if abs(slanted) > abs(straight) else int(straight < 0)
            out[pixel] = peaks >> way & 1


@kernel
def _grade(
    strength: np.ndarray,
    high: np.ndarray,
    rows: np.ndarray,
    valid: np.ndarray,
    ridges: np.ndarray,
    out: np.ndarray,
) -> None:
    for y in range(len(rows)):
        row = np.uintp(rows[y])
        for x in range(strength.shape[1]):
            value, limit, known = strength[y, x], high[row, x], valid[y, x]
            graded = (STRONG if value >= limit else WEAK) if ridges[y, x] else SLOPE
            out[0, y, x] = graded * (known & (value >= limit * np.float32(LOW_SHARE)))
            level = (value if value > 0 else np.float32(0)) * np.float32(STRONGEST - 1)
            out[1, y, x] = np.int32(level + np.float32(1.5)) if known else np.int32(INVALID)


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


@kernel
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
