"""GR on the CPU: a compiled twin of `models.front_ends.GradientByRatio` that needs no torch."""

import numpy as np

from sar_edges.compiled import kernel
from sar_edges.detection.tiling import round_up
from sar_edges.models.spec import MAX_LOG_RATIO, gr_reach

_TINY, _SLIGHT = np.float32(1e-30), np.float32(1e-6)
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
    ratios, width = np.empty((2, *valid.shape), np.float32), valid.shape[1]
    centre = np.float32(1 / (1 + 2 * weights.sum()))
    lines, means = np.empty((3, image.shape[1]), np.float32), np.zeros((2, 4, width), np.float32)
    _ratios(image, holes, np.stack([taps, taps * (1 - centre) / 2]), centre, lines, means, ratios)
    with np.errstate(divide="ignore"):
        _magnitude(*np.log(ratios, out=ratios).reshape(2, -1))
    return ratios[0]


@kernel
def _ratios(
    image: np.ndarray,
    holes: np.ndarray,
    taps: np.ndarray,
    centre: np.float32,
    lines: np.ndarray,
    means: np.ndarray,
    out: np.ndarray,
) -> None:
    """Right mean over left mean, and lower over upper. Holes count as the mean of the rest.

    `taps[0]` weigh a half-window; `centre` and `taps[1]` weigh the whole window across it.
    """
    depth, stride, width = taps.shape[1], image.shape[1], out.shape[2]
    half, side = taps[0], taps[1]
    upper, lower, whole = lines[0], lines[1], lines[2]
    for y in range(out.shape[1]):
        for plane in range(1 + (len(holes) > 0)):
            pixels, start = (holes if plane else image).ravel(), (y + depth) * stride
            middle = pixels[start:]
            for way in range(2):
                _filter(lines[way], pixels, start, stride if way else -stride, half, np.float32(0))
            for x in range(stride):
                beside = (np.float32(1) - centre) * np.float32(0.5) * (upper[x] + lower[x])
                whole[x] = centre * middle[x] + beside
            for way in range(2):  # left and upper, then right and lower
                step, stacked = 2 * way - 1, means[plane, 2 + way]
                _filter(means[plane, way], whole, depth, step, half, np.float32(0))
                _filter(stacked, lines[way], depth, step, side, centre)
                _filter(stacked, lines[way], depth, -step, side, np.float32(-1))
        for axis in range(2):
            before, after, ratio = means[0, 2 * axis], means[0, 2 * axis + 1], out[axis, y]
            lost_before, lost_after = means[1, 2 * axis], means[1, 2 * axis + 1]
            for x in range(width):
                known = np.float32(2) - lost_before[x] - lost_after[x]
                mean = (before[x] + after[x]) / (known if known > _SLIGHT else _SLIGHT)
                over, under = after[x] + lost_after[x] * mean, before[x] + lost_before[x] * mean
                ratio[x] = (over if over > _TINY else _TINY) / (under if under > _TINY else _TINY)


@kernel(fastmath={"contract"})
def _filter(
    total: np.ndarray, values: np.ndarray, start: int, step: int, taps: np.ndarray, own: np.float32
) -> None:
    """Sum the weighted values 1, 2, … steps on from each place, and its own at the weight `own`.

    If `own` is negative, the sum is added to what `total` holds.
    """
    if own >= 0:
        here = values[start:]
        for x in range(len(total)):
            total[x] = own * here[x]
    for group in range(0, len(taps), _GROUP):
        # A view for each tap: only loops that count up from 0 are sure to be vectorised.
        at = start + (group + 1) * step
        a, b, c = values[at:], values[at + step :], values[at + 2 * step :]
        d, e = values[at + 3 * step :], values[at + 4 * step :]
        p, q, r, s, t = (
            taps[group],
            taps[group + 1],
            taps[group + 2],
            taps[group + 3],
            taps[group + 4],
        )
        for x in range(len(total)):
            total[x] += p * a[x] + q * b[x] + r * c[x] + s * d[x] + t * e[x]


@kernel
def _magnitude(across: np.ndarray, down: np.ndarray) -> None:
    """Replace the first of two log ratios with the strength."""
    most = np.float32(MAX_LOG_RATIO**2)
    for at in range(len(across)):
        first, second = across[at] * across[at], down[at] * down[at]
        gr = np.sqrt((first if first < most else most) + (second if second < most else most))
        across[at] = gr / (np.float32(1) + gr)
