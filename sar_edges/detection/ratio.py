"""GR on the CPU: a compiled twin of `models.front_ends.GradientByRatio` that needs no torch."""

import numpy as np

from sar_edges.compiled import kernel
from sar_edges.detection.tiling import round_up
from sar_edges.models.spec import MAX_LOG_RATIO, gr_reach

_TINY = np.float32(1e-30)
_GROUP = 5  # taps in one pass over a row


def gr_strength(amplitude: np.ndarray, valid: np.ndarray, alpha: float) -> np.ndarray:
    """GR / (1 + GR) of a float32 image that is zero where it is not valid.

    The sums are direct, not recursive, so a pixel's value does not depend on where a tile starts.
    """
    weights = np.exp(-np.arange(1, gr_reach(alpha) + 1) / alpha)
    taps = np.zeros(round_up(len(weights), _GROUP), np.float32)
    taps[: len(weights)] = weights / weights.sum()
    image = np.pad(amplitude, len(taps), "edge")
    holes = image[:0] if valid.all() else np.pad(~valid, len(taps), "edge").astype(np.float32)
    ratios = _ratios(image, holes, taps, np.float32(1 / (1 + 2 * weights.sum())))
    with np.errstate(divide="ignore"):
        return _magnitude(np.log(ratios, out=ratios))


@kernel
def _ratios(
    image: np.ndarray, holes: np.ndarray, taps: np.ndarray, centre: np.float32
) -> np.ndarray:
    """Right mean over left mean, and lower over upper. Holes count as the mean of the rest."""
    height, width = image.shape[0] - 2 * len(taps), image.shape[1] - 2 * len(taps)
    ratios = np.empty((2, height, width), np.float32)
    means, missing = np.zeros((4, width), np.float32), np.zeros((4, width), np.float32)
    lines = np.empty((3, image.shape[1]), np.float32)
    side_taps = taps * (np.float32(1) - centre) / np.float32(2)
    for y in range(height):
        _half_means(image, y + len(taps), taps, side_taps, centre, lines, means)
        if len(holes):
            _half_means(holes, y + len(taps), taps, side_taps, centre, lines, missing)
        for axis in range(2):
            before, after, out = means[2 * axis], means[2 * axis + 1], ratios[axis, y]
            lost_before, lost_after = missing[2 * axis], missing[2 * axis + 1]
            for x in range(width):
                known = max(np.float32(2) - lost_before[x] - lost_after[x], np.float32(1e-6))
                mean = (before[x] + after[x]) / known
                upper = max(after[x] + lost_after[x] * mean, _TINY)
                out[x] = upper / max(before[x] + lost_before[x] * mean, _TINY)
    return ratios


@kernel
def _half_means(
    image: np.ndarray,
    row: int,
    taps: np.ndarray,
    side_taps: np.ndarray,
    centre: np.float32,
    lines: np.ndarray,
    means: np.ndarray,
) -> None:
    """The left, right, upper and lower means along a row of a padded image.

    `taps` weigh a half-window; `centre` and `side_taps` weigh the whole window across it.
    """
    depth, stride, pixels = len(taps), image.shape[1], image.ravel()
    upper, lower, whole, middle = lines[0], lines[1], lines[2], image[row]
    for x in range(stride):
        upper[x] = lower[x] = 0
    _add_filtered(upper, pixels, row * stride, -stride, taps)
    _add_filtered(lower, pixels, row * stride, stride, taps)
    side = (np.float32(1) - centre) / np.float32(2)
    for x in range(stride):
        whole[x] = centre * middle[x] + side * (upper[x] + lower[x])
    for half, step in enumerate((-1, 1)):
        beside, stacked, line = means[half], means[2 + half], lines[half]
        for x in range(len(beside)):
            beside[x], stacked[x] = 0, centre * line[np.uintp(x + depth)]
        _add_filtered(beside, whole, depth, step, taps)
        _add_filtered(stacked, line, depth, -1, side_taps)
        _add_filtered(stacked, line, depth, 1, side_taps)


@kernel
def _add_filtered(
    total: np.ndarray, values: np.ndarray, start: int, step: int, taps: np.ndarray
) -> None:
    """Add the weighted values 1, 2, … steps on from each place."""
    for group in range(0, len(taps), _GROUP):
        # A view for each tap: only loops that count up from 0 are sure to be vectorised.
        at = start + (group + 1) * step
        a, b, c = values[at:], values[at + step :], values[at + 2 * step :]
        d, e = values[at + 3 * step :], values[at + 4 * step :]
        p, q, r, s, t = taps[group : group + _GROUP]
        for x in range(len(total)):
            total[x] += p * a[x] + q * b[x] + r * c[x] + s * d[x] + t * e[x]


@kernel
def _magnitude(log_ratios: np.ndarray) -> np.ndarray:
    across, down = log_ratios[0].ravel(), log_ratios[1].ravel()
    strength = np.empty_like(across)
    most = np.float32(MAX_LOG_RATIO**2)
    for at in range(len(strength)):
        gr = np.sqrt(min(across[at] * across[at], most) + min(down[at] * down[at], most))
        strength[at] = gr / (np.float32(1) + gr)
    return strength.reshape(log_ratios.shape[1:])
