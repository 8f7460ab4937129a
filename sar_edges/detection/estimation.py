"""Estimating a scene's speckle from its intensity.

Everything comes from r = (I₁ − I₂) / (I₁ + I₂) over pairs of pixels a few apart. It ignores the
local mean, and is bounded, so edges and point targets barely move it. For independent pixels of
L looks the mean of r² is 1 / (2L + 1), and a correlation ρ scales r² / (1 − r²) by 1 − ρ.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sar_edges.compiled import kernel
from sar_edges.speckle import Speckle, correlation_length
from sar_edges.window import Window

if TYPE_CHECKING:
    from sar_edges.scenes import Scene

CELL = 32
BLOCK = 128
LAGS = 8
# Cells are used up to this many times the roughness of the calmest quarter. That is nearly all of
# flat speckle's: choosing among those would understate its correlation.
ROUGHNESS_ALLOWANCE = 2.8
MIN_PAIRS = 200
MAX_LOOKS = 1000.0
STILL_RISING = 1.03  # pairs are independent from the lag at which r² grows by less than this
# Too few pixels to tell: assume a single-look Sentinel-1 image, which errs towards fewer edges.
CAUTIOUS = Speckle(1.0, 0.42, 0.42)
_NEIGHBOURS = np.linspace(0, 0.95, 96)
# A radar's correlation dies a little sooner than a Gaussian's. A filter's, past 0.7, less so.
_TAILS = np.interp(_NEIGHBOURS, [0.7, 0.9], [0.96, 0.98])
_LENGTHS = 1 + _TAILS * (correlation_length(_NEIGHBOURS) - 1)

NEAR_AND_FAR = np.array([1, 3])  # the lags that tell a cell's own speckle
CAP = 3.0  # times the scene's r²: no pair counts for more, so that edges barely count
DEPARTURE = 1.2  # the factor in capped r² from which a cell's speckle is not the scene's
LOCAL_REACH = 2 * CELL  # a median over 3 × 3 cells, then a high threshold among as many
_LOCAL_LOOKS = np.geomspace(1, 100, 49)
_LOCAL_CORRELATIONS = np.interp(np.geomspace(1, 6, 20), _LENGTHS, _NEIGHBOURS)
LOCAL_SPECKLES = Speckle(*np.ix_(_LOCAL_LOOKS, _LOCAL_CORRELATIONS, _LOCAL_CORRELATIONS))  # type: ignore[arg-type]


class Texture(NamedTuple):
    """How much neighbours differ in one channel's calm ground: the mean of r², with a cap."""

    channel: int
    cap: float
    mean: float


def estimate_speckle(scene: "Scene", channel: int = 0) -> Speckle:
    """The speckle of the calmest ground in a fixed sample of the scene's window."""
    return measure_speckle(scene, [channel])[0][0]


def measure_speckle(
    scene: "Scene", channels: Sequence[int]
) -> list[tuple[Speckle, Texture | None]]:
    """`estimate_speckle` for each channel, with its texture if it has speckle to compare with."""
    for blocks_per_side in (6, 24):  # look harder where most of the scene is not valid
        blocks = [
            scene.read_channels(block) for block in sample_windows(scene.window, blocks_per_side)
        ]
        cells = [_usable_cells(blocks, channel) for channel in channels]
        if len(blocks) == 1 or max(len(known) for _, known in cells) >= 64 * CELL:
            break
    return [_from_cells(a, k, channel) for (a, k), channel in zip(cells, channels, strict=True)]


def local_speckle(
    samples: np.ndarray, known: np.ndarray, usual: Texture
) -> tuple[np.ndarray, tuple[np.ndarray, ...]] | None:
    """Which cells' speckle is clearly not the scene's, and its index in LOCAL_SPECKLES; or None."""
    amplitude, valid = samples[usual.channel], np.ascontiguousarray(known[usual.channel])
    amplitude = np.abs(amplitude) if np.iscomplexobj(amplitude) else np.ascontiguousarray(amplitude)
    capped = _pair_sums(amplitude, valid, NEAR_AND_FAR[:1], usual.cap).sum((3, 4))
    ratios = _median_mean(capped[:, :, 0], capped[:, :, 1]) / usual.mean
    departs = (ratios > DEPARTURE) | (ratios < 1 / DEPARTURE)
    if not departs.any():
        return None
    totals, counts = np.moveaxis(_pair_sums(amplitude, valid, NEAR_AND_FAR, 1.0), 2, 0)
    near = _median_mean(totals[..., 0], counts[..., 0])
    far = _median_mean(totals[..., 1].sum(-1), counts[..., 1].sum(-1))
    departs &= (far > 0) & np.isfinite(near).all(-1)
    far = np.where(departs, far, 1)
    looks = np.searchsorted(np.sqrt(_LOCAL_LOOKS[1:] * _LOCAL_LOOKS[:-1]), (1 / far - 1) / 2)
    steps = (near[..., None] < far[..., None, None] * _local_steps()[looks][:, :, None]).sum(-1)
    return departs, (looks, steps[..., 0], steps[..., 1])


def neighbourhoods(cells: np.ndarray, outside: float) -> np.ndarray:
    """The 3 × 3 cells round each one, along a new first axis."""
    height, width, *rest = cells.shape
    padded = np.full((height + 2, width + 2, *rest), outside, cells.dtype)
    padded[1:-1, 1:-1] = cells
    return np.stack([padded[y : y + height, x : x + width] for y in range(3) for x in range(3)])


def channel_independence(scene: "Scene") -> float:
    """What each channel after the first is worth: 1 if their speckle is independent, 0 if alike."""
    if scene.channels == 1 or scene.speckle_zones:  # a product's co- and cross-polarisation
        return 1
    col, row, width, height = scene.window
    rows, columns, lag = min(height, 64), min(width, 2048), 3  # past most of the correlation
    middle = Window(col + (width - columns) // 2, row + (height - rows) // 2, columns, rows)
    amplitude, known = scene.read_channels(middle)
    first, second = amplitude[..., lag:], amplitude[..., :-lag]
    paired = known[..., lag:] & known[..., :-lag]
    contrasts = (first - second) / np.maximum(first + second, 1e-30) * paired
    own = np.square(contrasts).sum(0)
    possible = (own * (paired.sum(0) - 1)).sum()  # what the next sum is if they are all alike
    shared = (np.square(contrasts.sum(0)) - own).sum()
    correlation = float(np.clip(shared / possible, 0, 1)) if possible > 0 else 1
    return (1 - correlation) / (1 + (scene.channels - 1) * correlation)


def sample_windows(window: Window, per_side: int) -> Iterator[Window]:
    if window.width * window.height <= (per_side * BLOCK) ** 2:
        yield window
        return
    height, width = min(window.height, BLOCK), min(window.width, BLOCK)
    rows, cols = (
        np.linspace(0, length - block, min(per_side, length // block)).astype(int).tolist()
        for length, block in ((window.height, height), (window.width, width))
    )
    for row in rows:
        for col in cols:
            yield Window(window.col + col, window.row + row, width, height)


def _usable_cells(blocks: list[tuple[np.ndarray, np.ndarray]], channel: int) -> list[np.ndarray]:
    """The amplitude and validity of the cells that have enough pixels, stacked in one column."""

    def cells(plane: np.ndarray) -> np.ndarray:
        if plane.shape[0] % CELL or plane.shape[1] % CELL:
            plane = np.pad(plane, [(0, -size % CELL) for size in plane.shape])
        return plane.reshape(len(plane) // CELL, CELL, -1, CELL).swapaxes(1, 2).reshape(-1, CELL**2)

    planes = [np.concatenate([cells(block[part][channel]) for block in blocks]) for part in (0, 1)]
    usable = np.count_nonzero(planes[1], axis=1) >= CELL**2 // 4
    return [plane[usable].reshape(-1, CELL) for plane in planes]


@kernel
def _add_pairs(
    amplitude: np.ndarray, known: np.ndarray, lags: np.ndarray, cap: float, out: np.ndarray
) -> None:
    height, width = amplitude.shape
    pixels, valid, zero = amplitude.ravel(), known.ravel(), np.float32(0)
    for y in range(height):
        for axis in range(2):
            for index in range(len(lags)):
                lag, start = lags[index], y * width
                if axis == 0 and (y % CELL + lag >= CELL or y + lag >= height):
                    continue
                other = start + (lag if axis else lag * width)
                a, b, known_a, known_b = (
                    pixels[start:],
                    pixels[other:],
                    valid[start:],
                    valid[other:],
                )
                totals, counts = out[y // CELL, 0, axis, index], out[y // CELL, 1, axis, index]
                for x in range(width - lag * axis):
                    ratio = (a[x] - b[x]) / (a[x] + b[x])  # squares might overflow
                    r = (ratio + ratio) / (np.float32(1) + ratio * ratio)
                    usable, square = known_a[x] & known_b[x] & (r == r), r * r
                    square = square if square < np.float32(cap) else np.float32(cap)
                    totals[x] += square if usable else zero
                    counts[x] += np.float32(usable)


def _pair_sums(
    amplitude: np.ndarray, known: np.ndarray, lags: np.ndarray, cap: float
) -> np.ndarray:
    """Over the pairs within each cell: [row, column, (sum of capped r², count), axis, lag]."""
    rows, columns = (-(-size // CELL) for size in known.shape)
    sums = np.zeros((rows, 2, 2, len(lags), columns, CELL), np.float32)
    _add_pairs(amplitude, known, lags, cap, sums.reshape(rows, 2, 2, len(lags), columns * CELL))
    for index, lag in enumerate(lags):
        sums[:, :, 1, index, :, CELL - lag :] = 0  # their partners lie in the next cell
    return np.moveaxis(sums.sum(-1), -1, 1)


def _median_mean(totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The median of the means of the 3 × 3 cells that have enough pairs; NaN if none has."""
    means = np.where(counts >= MIN_PAIRS, totals / np.maximum(counts, 1), np.nan)
    ranked = np.sort(neighbourhoods(means, np.nan), 0)
    return np.take_along_axis(ranked, (ranked == ranked).sum(0, keepdims=True) // 2, 0)[0]


@cache
def _local_steps() -> np.ndarray:
    """For each of the local looks, the ratios of near to far r² between its correlations."""
    between = (_LOCAL_CORRELATIONS[1:] + _LOCAL_CORRELATIONS[:-1]) / 2
    curves = map(_expected_squares, _LOCAL_LOOKS)
    return np.stack([np.interp(between, at[::-1], mean[::-1] / mean[-1]) for at, mean in curves])


def _roughness(amplitude: np.ndarray, known: np.ndarray) -> np.ndarray:
    """How much the mean intensities of each cell's 8 × 8 parts differ. It says little of r²."""
    side = CELL // 8
    gain = np.float32(1 / max(float(amplitude.max(initial=0)), 1e-30))  # squares must not overflow
    total, count = (
        plane.reshape(-1, 8, CELL).sum(1, np.float32).reshape(-1, side**2, 8).sum(-1, float)
        for plane in (np.square(amplitude * gain), known)
    )
    means, parts = total / count.clip(1) * (count >= 32), (count >= 32).sum(1)
    with np.errstate(all="ignore"):
        spread = (np.square(means).sum(1) * parts / means.sum(1) ** 2 - 1) / (parts - 1)
    return np.where(parts >= 4, spread, np.nan)


def _from_cells(
    amplitude: np.ndarray, known: np.ndarray, channel: int
) -> tuple[Speckle, Texture | None]:
    roughness = _roughness(amplitude, known)
    # Side by side, the cells make rows that are long enough to vectorise.
    amplitude, known = (
        np.ascontiguousarray(plane.reshape(-1, CELL, CELL).swapaxes(0, 1)).reshape(CELL, len(plane))
        for plane in (amplitude, known)
    )
    [sums] = _pair_sums(amplitude, known, np.arange(1, LAGS + 1), 1.0)
    calm = np.isfinite(roughness) & (sums[:, 1, :, 0].sum(1) >= CELL)
    # Cells of one value are saturated or filled, unless the whole image is free of noise.
    noisy = calm & (sums[:, 0, :, 0].min(1, initial=np.inf) > 0)
    calm = noisy if noisy.sum() > 0.25 * calm.sum() else calm
    if calm.any():
        calm &= roughness <= ROUGHNESS_ALLOWANCE * abs(np.quantile(roughness[calm], 0.25))
        # Of a mosaic, take the commonest kind: a blend of two would suit neither.
        near = sums[:, 0, :, 0].sum(1) / sums[:, 1, :, 0].sum(1).clip(1)
        middle = np.quantile(near[calm], 0.5, method="higher")
        calm &= (middle / 2 <= near) & (near <= middle * 2)
    totals, counts = sums[calm].sum(0, float)
    if counts[:, 0].min() < MIN_PAIRS:
        return CAUTIOUS, None
    curves = totals / np.maximum(counts, 1)
    speckle, cap = _from_curves(curves), float(CAP * curves[:, 0].mean())
    if speckle.looks >= MAX_LOOKS:
        return speckle, None
    total, count = _pair_sums(amplitude, known, NEAR_AND_FAR[:1], cap)[0, calm].sum(
        (0, 2, 3), float
    )
    return speckle, Texture(channel, cap, total / count)


def _from_curves(curves: np.ndarray) -> Speckle:
    """The speckle whose mean r² rises like this with the lag, down the rows and along them."""
    reaches = [_independent_lag(curve) for curve in curves]
    levels = [curve[reach : reach + 2].max() for curve, reach in zip(curves, reaches, strict=True)]
    plateau = np.mean(levels)
    if plateau * (2 * MAX_LOOKS + 1) <= 1:
        return Speckle(MAX_LOOKS)
    looks = max(1.0, float(1 / plateau - 1) / 2)
    correlations, expected = _expected_squares(looks)
    totals = [
        np.interp(curve[:reach] / level, expected / expected[-1], correlations).sum()
        for curve, reach, level in zip(curves, reaches, levels, strict=True)
    ]
    # False alarms follow the sum over lags, so filtered speckle gets a radar's of the same sum.
    down, across = np.interp(1 + 2 * np.array(totals), _LENGTHS, _NEIGHBOURS).tolist()
    # Filtered speckle is more skewed than a gamma variable, so r² overstates its looks. The
    # correction is fitted to simulations.
    return Speckle(max(1.0, looks * (1 - 0.09 * (down * across) ** 2)), down, across)


def _independent_lag(curve: np.ndarray) -> int:
    """The index of the first lag at which r² has levelled off."""
    level = np.flatnonzero(curve[1:] <= curve[:-1] * STILL_RISING)
    return int(level[0]) + 1 if len(level) else LAGS - 1


def _expected_squares(looks: float) -> tuple[np.ndarray, np.ndarray]:
    """Correlations from 1 down to 0, and the mean of r² at each."""
    squares = ((np.arange(64) + 0.5) / 64) ** 2 * min(1, 12 / looks)
    density = (1 - squares) ** (looks - 1)
    correlations = np.linspace(1, 0, 21)
    odds = (1 - correlations[:, None]) * squares / (1 - squares)
    return correlations, odds / (1 + odds) @ density / density.sum()
