"""Estimating a scene's speckle from its intensity.

Everything comes from r = (I₁ − I₂) / (I₁ + I₂) over pairs of pixels a few apart. It ignores the
local mean, and is bounded, so edges and point targets barely move it. For independent pixels of
L looks the mean of r² is 1 / (2L + 1), and a correlation ρ scales r² / (1 − r²) by 1 − ρ.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from numba import njit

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


def estimate_speckle(scene: "Scene", channel: int = 0) -> Speckle:
    """The speckle of the calmest ground in a fixed sample of the scene's window."""
    for blocks_per_side in (6, 24):  # look harder where most of the scene is not valid
        blocks = list(_sample(scene.window, blocks_per_side))
        cells = [_cells(amplitude[channel], valid) for amplitude, valid in map(scene.read, blocks)]
        if len(blocks) == 1 or sum(len(roughness) for roughness, _ in cells) >= 64:
            break
    return _from_cells(*map(np.concatenate, zip(*cells, strict=True)))


def _sample(window: Window, per_side: int) -> Iterator[Window]:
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


def _cells(amplitude: np.ndarray, valid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each usable cell's roughness, and its sum of r² and count of pairs by axis and lag."""
    gain = np.float32(1 / max(float(amplitude.max()), 1e-30))  # squares must not overflow
    intensity = np.where(valid, np.square(amplitude * gain), np.float32(np.nan))
    roughness, sums = _measure_cells(np.ascontiguousarray(intensity))
    usable = np.isfinite(roughness) & (sums[:, 1, :, 0].sum(1) >= CELL)
    return roughness[usable], sums[usable]


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "arcp"})
def _measure_cells(intensity: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    height, width = intensity.shape
    rows, cols = -(-height // CELL), -(-width // CELL)
    roughness = np.full(rows * cols, np.inf)
    sums = np.zeros((rows * cols, 2, 2, LAGS))
    cell = np.empty((CELL + LAGS, CELL + LAGS), np.float32)
    flat, stride = cell.ravel(), CELL + LAGS
    for index in range(rows * cols):
        top, left = index // cols * CELL, index % cols * CELL
        part = intensity[top : top + CELL, left : left + CELL]
        cell[:] = np.nan
        cell[: part.shape[0], : part.shape[1]] = part
        roughness[index] = _roughness(cell)
        for axis, step in enumerate((stride, 1)):
            for lag in range(LAGS):
                others = flat[(lag + 1) * step :]
                total = count = np.float32(0)
                for at in range(CELL * stride):
                    r = (flat[at] - others[at]) / (flat[at] + others[at])
                    total += r * r if r == r else np.float32(0)
                    count += np.float32(r == r)
                sums[index, 0, axis, lag], sums[index, 1, axis, lag] = total, count
    return roughness, sums


@njit(cache=True, nogil=True, error_model="numpy")
def _roughness(cell: np.ndarray) -> float:
    """How much the means of a cell's 8 × 8 parts differ. It says next to nothing of r²."""
    total = squares = parts = 0.0
    for top in range(0, CELL, 8):
        for left in range(0, CELL, 8):
            part = count = np.float32(0)
            for y in range(top, top + 8):
                for x in range(left, left + 8):
                    known = cell[y, x] == cell[y, x]
                    part += cell[y, x] if known else np.float32(0)
                    count += np.float32(known)
            if count >= 32:
                mean = float(part / count)
                total, squares, parts = total + mean, squares + mean**2, parts + 1
    return (squares * parts / total**2 - 1) / (parts - 1) if parts >= 4 else np.inf


def _from_cells(roughness: np.ndarray, sums: np.ndarray) -> Speckle:
    # Cells of one value are saturated or filled, unless the whole image is free of noise.
    noisy = sums[:, 0, :, 0].min(1, initial=np.inf) > 0
    if noisy.sum() > 0.25 * len(noisy):
        roughness, sums = roughness[noisy], sums[noisy]
    limit = ROUGHNESS_ALLOWANCE * abs(np.quantile(roughness, 0.25)) if len(roughness) else 0
    totals, counts = sums[roughness <= limit].sum(0)
    if counts[:, 0].min() < MIN_PAIRS:
        return CAUTIOUS
    curves = totals / np.maximum(counts, 1)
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
