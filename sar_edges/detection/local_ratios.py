"""The default model's inputs on the CPU: a compiled twin of `models.front_ends.PhaseRatio`.

As a graph, these steps take longer than the 8-bit network that they feed.
"""

import numpy as np

from sar_edges.compiled import kernel
from sar_edges.models.eight_bit import INPUT_STEP
from sar_edges.models.spec import INPUT_RANGE

CELL, CELLS, WIDE_CELLS = 8, 5, 7
_TINY = np.float32(1e-30)


def local_ratios(
    amplitude: np.ndarray, valid: np.ndarray, whitened: np.ndarray, eight_bit: bool = False
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The ratios (4, H, W), the brightness, and the valid share of each 4 × 4 block.

    With `eight_bit`, the ratios are int8, in steps of INPUT_STEP.
    """
    amplitude, whitened = np.ascontiguousarray(amplitude), np.ascontiguousarray(whitened)
    flags, (height, width) = np.ascontiguousarray(valid).view(np.uint8), amplitude.shape
    lines = np.empty((2, width), np.float32)
    ratios = np.empty((4, height, width), np.int8 if eight_bit else np.float32)
    total, shares = (np.empty((height // side, width // side), np.float32) for side in (CELL, 4))
    _block_means(amplitude, flags, lines, total, shares)
    known = _halved(shares)
    roots = np.sqrt(np.sqrt(total / np.maximum(known, _TINY))) * known
    inverse = np.pad(1 / np.square(np.square(_mean(roots, known, CELLS))), 1, "edge")
    _ratios(amplitude, flags, whitened, inverse, lines, eight_bit, ratios)
    roots, known = _halved(roots), _halved(known)
    brightness = 12 * (roots / _mean(roots, known, WIDE_CELLS) - known)
    return ratios, brightness.clip(-INPUT_RANGE, INPUT_RANGE)[None], shares[None]


def _halved(plane: np.ndarray) -> np.ndarray:
    rows = plane[::2] + plane[1::2]
    return (rows[:, ::2] + rows[:, 1::2]) * np.float32(0.25)


def _mean(roots: np.ndarray, known: np.ndarray, side: int) -> np.ndarray:
    height, width = known.shape
    both = np.zeros((2, height + side - 1, width + side - 1), np.float32)
    both[:, side // 2 : side // 2 + height, side // 2 : side // 2 + width] = roots, known
    rows = sum((both[:, top : top + height] for top in range(1, side)), both[:, :height])
    sums = sum((rows[..., left : left + width] for left in range(1, side)), rows[..., :width])
    return np.maximum(sums[0] / np.maximum(sums[1], _TINY), np.float32(1e-7))


@kernel
def _block_means(
    amplitude: np.ndarray,
    valid: np.ndarray,
    sums: np.ndarray,
    total: np.ndarray,
    shares: np.ndarray,
) -> None:
    values, counts = sums[0], sums[1]
    for y in range(len(amplitude)):
        row, known = amplitude[y], valid[y]
        for x in range(len(row)):
            values[x] = row[x] + (values[x] if y % CELL else np.float32(0))
        for x in range(len(row)):
            counts[x] = np.float32(known[x]) + (counts[x] if y % 4 else np.float32(0))
        if y % 4 == 3:
            out = shares[y // 4]
            for x in range(len(out)):
                pairs = counts[4 * x] + counts[4 * x + 1], counts[4 * x + 2] + counts[4 * x + 3]
                out[x] = (pairs[0] + pairs[1]) * np.float32(1 / 16)
        if y % CELL == CELL - 1:
            for x in range(total.shape[1]):
                cell = np.float32(0)
                for offset in range(CELL):
                    cell += values[np.uintp(CELL * x + offset)]
                total[y // CELL, x] = cell * np.float32(1 / CELL**2)


@kernel
def _ratios(
    amplitude: np.ndarray,
    valid: np.ndarray,
    whitened: np.ndarray,
    inverse: np.ndarray,
    lines: np.ndarray,
    eight_bit: bool,
    ratios: np.ndarray,
) -> None:
    upper, lower = lines[0], lines[1]
    for y in range(len(amplitude)):
        cell, offset = (y + CELL // 2) // CELL, (y + CELL // 2) % CELL
        if y == 0 or offset == 0:
            _enlarge(inverse[cell], upper)
            _enlarge(inverse[cell + 1], lower)
        share = np.float32((offset + 0.5) / CELL)
        row, sharp, known = amplitude[y], whitened[y], valid[y]
        capped, logarithm, gain, power = ratios[0, y], ratios[1, y], ratios[2, y], ratios[3, y]
        for x in range(len(row)):
            scale = upper[x] * (np.float32(1) - share) + lower[x] * share
            ratio, white = row[x] * scale, _capped(sharp[x] * scale) * np.float32(known[x])
            log = _capped(_log(ratio + np.float32(0.03))) * np.float32(known[x])
            capped[x], logarithm[x] = _stored(_capped(ratio), eight_bit), _stored(log, eight_bit)
            gain[x] = _stored(white - _capped(ratio), eight_bit)
            power[x] = _stored(_capped(np.float32(0.5) * white * white), eight_bit)


@kernel
def _capped(value: np.float32) -> np.float32:
    return value if value < np.float32(INPUT_RANGE) else np.float32(INPUT_RANGE)


@kernel
def _stored(value: np.float32, eight_bit: bool) -> np.float32:
    return np.rint(value * np.float32(1 / INPUT_STEP)) if eight_bit else value


@kernel
def _enlarge(cells: np.ndarray, line: np.ndarray) -> None:
    """Interpolate a row of cells, which has one more at each end, to its pixels."""
    for x in range(len(line)):
        cell, offset = (x + CELL // 2) // CELL, (x + CELL // 2) % CELL
        share = np.float32((offset + 0.5) / CELL)
        line[x] = cells[cell] * (np.float32(1) - share) + cells[cell + 1] * share


@kernel
def _log(value: np.float32) -> np.float32:
    """The logarithm to 1e-5, in steps that vectorise: libm's do not."""
    bits = np.float32(value).view(np.int32)
    mantissa = np.int32(bits & np.int32(0x7FFFFF) | np.int32(0x3F800000)).view(np.float32)
    odd = (mantissa - np.float32(2**0.5)) / (mantissa + np.float32(2**0.5))
    series = odd * (np.float32(2) + odd * odd * (np.float32(2 / 3) + odd * odd * np.float32(0.4)))
    return series + (np.float32(np.int32(bits >> 23)) - np.float32(126.5)) * np.float32(np.log(2))
