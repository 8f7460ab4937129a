"""Tabulating thresholds by running a model on flat speckle."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from scipy.special import logit

from sar_edges.detection.layout import blended_context
from sar_edges.detection.runners import choose_device, choose_runner
from sar_edges.detection.settings import Settings
from sar_edges.detection.thinning import thin_edges
from sar_edges.detection.thresholds import BORDER_DEPTHS, ThresholdTable
from sar_edges.detection.tiling import round_up
from sar_edges.errors import ModelError
from sar_edges.files import atomic_output
from sar_edges.models.metadata import ModelInfo, model_info
from sar_edges.models.weights import with_metadata
from sar_edges.simulation.speckle import quick_speckle
from sar_edges.speckle import Spectrum
from sar_edges.threads import in_threads

# The knots lie near Sentinel-1's own speckle: an IW SLC's 0.17 to 0.43, and a GRD's 0.6.
CORRELATIONS = [0.0, 0.2, 0.42, 0.65, 0.9]
SPECKLES = {
    "looks": [1.0, 2.0, 4.4, 6.6, 10.0, 17.0, 30.0, 100.0],
    "row_correlation": CORRELATIONS,
    "column_correlation": CORRELATIONS,
}
RATES = [1e-5, 1e-4, 1e-3, 1e-2, 5e-2]
ALPHAS = [1.0, 2.0, 4.0, 8.0, 16.0, 32.0]
MIN_MARKED = 300  # a rate is tabulated only if the sample holds this many marked pixels
BORDER_PEAKS = 5e-4  # the share of pixels that count as peaks
DEFAULT_PIXELS = 4e6
DEFAULT_FLOOR = 0.15

Progress = Callable[[float, float], None]


def calibrate(
    info: ModelInfo, pixels: float, floor: float, device: str, progress: Progress | None = None
) -> ThresholdTable:
    """The thresholds of a weights file, from about `pixels` of each kind of speckle.

    The model runs as detection runs it. The table of `gr` covers every α.
    """
    if info.spec.front_end == "optical":
        raise ModelError("an optical model knows no speckle, and cannot be calibrated")
    rates = [rate for rate in RATES if rate * pixels >= MIN_MARKED or rate in RATES[-2:]]
    axes, variants = {**SPECKLES, "rate": rates}, [info]
    if is_gr := info.spec.architecture == "gr":
        axes = {**SPECKLES, "alpha": ALPHAS, "rate": rates}
        variants = [model_info(info.path, alpha) for alpha in ALPHAS]
    threads = torch.get_num_threads()
    runners = [
        choose_runner(each, Settings(alpha=each.spec.options.get("alpha")), device, threads)
        for each in variants
    ]
    kinds = list(itertools.product(*SPECKLES.values()))
    generator = torch.Generator(device).manual_seed(0)
    depths = [depth for depth in BORDER_DEPTHS if depth <= max(64, info.margin)]
    rim = depths[-1]
    count, side = _sample_size(info, pixels, rim)
    valid = np.ones((side, side), bool)

    def strengths() -> Iterator[np.ndarray]:
        for done, (looks, down, across) in enumerate(kinds, 1):
            spectra = (Spectrum.with_correlation(down), Spectrum.with_correlation(across))
            images = [
                quick_speckle((1, side, side), looks, spectra, generator).sqrt().cpu().numpy()
                for _ in range(count)
            ]
            for run in runners:
                yield np.stack([run(image, valid) for image in images])
            if progress:
                progress(done, len(kinds))

    def measure(maps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        inner = np.ascontiguousarray(maps[:, rim:-rim, rim:-rim])
        # Detection takes GR again along the border, in a way that is no noisier there.
        rises = np.empty(0) if is_gr else _border_rises(maps, inner, depths)
        return _logits(inner, rates, info.suppression_radius), rises

    logits, border = (
        np.concatenate(rows).round(3).tolist()
        for rows in zip(*in_threads(measure, strengths(), threads), strict=True)
    )
    return ThresholdTable(axes, logits, floor, border)


def calibrate_file(
    model: str | Path,
    output: str | Path,
    *,
    pixels: float = DEFAULT_PIXELS,
    floor: float | None = None,
    device: str = "auto",
    overwrite: bool = False,
    progress: Progress | None = None,
) -> None:
    """Copy a weights file with new thresholds. The floor stays as it was unless one is given."""
    info = model_info(model)
    if floor is None:
        floor = info.thresholds.floor if info.thresholds else DEFAULT_FLOOR
    device = choose_device(info, Settings(device=device).device)
    with atomic_output(output, overwrite=overwrite) as unfinished:
        thresholds = calibrate(info, pixels, floor, device, progress)
        unfinished.write_bytes(with_metadata(replace(info, thresholds=thresholds)))


def _sample_size(info: ModelInfo, pixels: float, rim: int) -> tuple[int, int]:
    """How many square images hold `pixels` inside their rims, and their side."""
    if not info.tile_independent:  # what it gives depends on a tile's size
        side = blended_context(info)
        return math.ceil(pixels / (side - 2 * rim) ** 2), side
    count = math.ceil(pixels / (2048 if info.spec.architecture == "compact" else 1024) ** 2)
    return count, round_up(math.ceil(math.sqrt(pixels / count)) + 2 * rim, info.alignment)


def _border_rises(maps: np.ndarray, inner: np.ndarray, depths: list[int]) -> np.ndarray:
    """By how much the logit's peaks within each depth of the border stand above the inner ones."""

    def peak(strengths: np.ndarray) -> float:
        return _logit(np.quantile(strengths, 1 - BORDER_PEAKS))

    places = np.minimum(np.arange(maps.shape[1]), np.arange(maps.shape[1])[::-1])
    inward = np.minimum.outer(places, places)
    bands = itertools.pairwise((0, *depths))
    peaks = np.array([peak(maps[:, (inward >= near) & (inward < far)]) for near, far in bands])
    return np.maximum(peaks - peak(inner.ravel()[::7]), 0)


def _logit(strength: float) -> float:
    return logit(np.clip(float(strength), 1e-9, 1 - 1e-7))


def _logits(strengths: np.ndarray, rates: list[float], radius: int) -> np.ndarray:
    """The thresholds' logits for these maps, read off a ladder of trial thresholds."""
    ranked = np.sort(strengths.ravel()[::7])
    valid = np.ones(strengths.shape[1:], bool)
    trials: list[float] = []
    marked: list[float] = []
    for share in rates[0] / 40 * 3.0 ** np.arange(24):
        threshold = float(ranked[-1 - int(min(share, 0.99) * len(ranked))])
        # High rates are known well enough from a few maps, and cost the most to thin.
        maps = strengths[: math.ceil(1e4 / max(marked, default=1e-9) / valid.size)]
        edges = [thin_edges(each, valid, threshold, radius) for each in maps]
        trials.append(_logit(threshold))
        marked.append(max(sum(map(np.count_nonzero, edges)), 0.5) / maps.size)
        if marked[-1] >= rates[-1] or share >= 0.99:
            break
    return np.interp(np.log(rates), np.log(np.maximum.accumulate(marked)), trials)
