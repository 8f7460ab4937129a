"""GR on the CPU: a compiled twin of `models.front_ends.GradientByRatio` that needs no torch."""

import numpy as np
from numba import njit

from sar_edges.models.spec import MAX_LOG_RATIO, gr_reach

_TINY = np.float32(1e-30)
_BLOCK = 512  # columns at a time, so that the running sums stay in the first-level cache


def gr_strength(amplitude: np.ndarray, valid: np.ndarray, alpha: float) -> np.ndarray:
    """GR / (1 + GR) of a float32 image that is zero where it is not valid.

    The sums are direct, not recursive, so a pixel's value does not depend on where a tile starts.
    """
    depth = gr_reach(alpha)
    weights = np.exp(-np.arange(1, depth + 1) / alpha)
    taps, centre = (weights / weights.sum()).astype(np.float32), 1 / (1 + 2 * weights.sum())
    image = np.pad(amplitude, depth, "edge")
    holes = image[:0] if valid.all() else np.pad(~valid, depth, "edge").astype(np.float32)
    ratios = _ratios(image, holes, taps, np.float32(centre))
    with np.errstate(divide="ignore"):
        return _magnitude(np.log(ratios, out=ratios))


@njit(cache=True, nogil=True, error_model="numpy")
def _ratios(image: np.ndarray, holes: np.ndarray, taps: np.ndarray, centre: float) -> np.ndarray:
    """Right mean over left mean, and lower over upper. Holes count as the mean of the rest."""
    rim = 2 * len(taps)
    height, width = image.shape[0] - rim, image.shape[1] - rim
    ratios = np.empty((2, height, width), np.float32)
    means, missing = np.zeros((2, 4, _BLOCK), np.float32)
    lines = np.empty((3, _BLOCK + rim), np.float32)
    for left in range(0, width, _BLOCK):
        count = min(_BLOCK, width - left)
        for y in range(height):
            _half_means(image, y, left, count, taps, centre, lines, means)
            if len(holes):
                _half_means(holes, y, left, count, taps, centre, lines, missing)
            for axis in range(2):
                before, after, out = means[2 * axis], means[2 * axis + 1], ratios[axis, y, left:]
                lost_before, lost_after = missing[2 * axis], missing[2 * axis + 1]
                for x in range(count):
                    known = max(np.float32(2) - lost_before[x] - lost_after[x], np.float32(1e-6))
                    mean = (before[x] + after[x]) / known
                    upper = max(after[x] + lost_after[x] * mean, _TINY)
                    out[x] = upper / max(before[x] + lost_before[x] * mean, _TINY)
    return ratios


@njit(nogil=True)
def _half_means(
    image: np.ndarray,
    y: int,
    left: int,
    count: int,
    taps: np.ndarray,
    centre: float,
    lines: np.ndarray,
    means: np.ndarray,
) -> None:
    """The left, right, upper and lower means of `count` pixels of a row of a padded image."""
    depth, side = len(taps), (np.float32(1) - centre) / np.float32(2)
    length, middle = count + 2 * depth, y + depth
    upper, lower, whole = lines[0, :length], lines[1, :length], lines[2, :length]
    lines[:], means[:] = 0, 0
    for step, tap in enumerate(taps):
        _add(upper, tap, image[middle - step - 1, left:])
        _add(lower, tap, image[middle + step + 1, left:])
    _add(whole, centre, image[middle, left:])
    _add_pair(whole, side, upper, lower)
    _add(means[2, :count], centre, upper[depth:])
    _add(means[3, :count], centre, lower[depth:])
    for step, tap in enumerate(taps):
        before, after = depth - step - 1, depth + step + 1
        _add(means[0, :count], tap, whole[before:])
        _add(means[1, :count], tap, whole[after:])
        _add_pair(means[2, :count], tap * side, upper[before:], upper[after:])
        _add_pair(means[3, :count], tap * side, lower[before:], lower[after:])


@njit(inline="always")
def _add(total: np.ndarray, tap: float, values: np.ndarray) -> None:
    for x in range(len(total)):
        total[x] += tap * values[x]


@njit(inline="always")
def _add_pair(total: np.ndarray, tap: float, first: np.ndarray, second: np.ndarray) -> None:
    for x in range(len(total)):
        total[x] += tap * (first[x] + second[x])


@njit(cache=True, nogil=True, error_model="numpy")
def _magnitude(log_ratios: np.ndarray) -> np.ndarray:
    across, down = log_ratios[0].ravel(), log_ratios[1].ravel()
    strength = np.empty_like(across)
    most = np.float32(MAX_LOG_RATIO**2)
    for at in range(len(strength)):
        gr = np.sqrt(min(across[at] * across[at], most) + min(down[at] * down[at], most))
        strength[at] = gr / (np.float32(1) + gr)
    return strength.reshape(log_ratios.shape[1:])
