"""Tabulating thresholds by running a model on flat speckle."""

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from scipy.special import logit

from sar_edges.detection.ratio import gr_strength
from sar_edges.detection.runners import Runner, choose_device, open_session, run_graph
from sar_edges.detection.settings import Settings
from sar_edges.detection.thinning import thin_edges
from sar_edges.detection.thresholds import ThresholdTable
from sar_edges.detection.tiling import round_up
from sar_edges.errors import ModelError
from sar_edges.files import atomic_output
from sar_edges.models.export import to_onnx
from sar_edges.models.metadata import model_info
from sar_edges.models.model import EdgeModel, build_model
from sar_edges.models.spec import ModelSpec
from sar_edges.models.weights import load_model, suppression_radius, with_metadata
from sar_edges.simulation.speckle import quick_speckle
from sar_edges.speckle import Spectrum
from sar_edges.threads import in_threads

# The knots lie near Sentinel-1's own speckle: an IW SLC's 0.17 to 0.43, and a GRD's 0.6.
CORRELATIONS = [0.0, 0.2, 0.42, 0.65, 0.9]
SPECKLES = {
    "looks": [1.0, 2.0, 4.4, 10.0, 30.0, 100.0],
    "row_correlation": CORRELATIONS,
    "column_correlation": CORRELATIONS,
}
RATES = [1e-5, 1e-4, 1e-3, 1e-2, 5e-2]
ALPHAS = [1.0, 2.0, 4.0, 8.0, 16.0, 32.0]
MIN_MARKED = 300  # a rate is tabulated only if the sample holds this many marked pixels
DEFAULT_PIXELS = 4e6
DEFAULT_FLOOR = 0.15

Progress = Callable[[float, float], None]


def calibrate(
    model: EdgeModel,
    pixels: float = DEFAULT_PIXELS,
    floor: float = DEFAULT_FLOOR,
    progress: Progress | None = None,
) -> ThresholdTable:
    """A model's thresholds, from about `pixels` of each kind of speckle, on the model's device.

    The table of `gr` covers every α.
    """
    if model.spec.front_end == "optical":
        raise ModelError("an optical model knows no speckle, and cannot be calibrated")
    device = next(model.buffers(), next(model.parameters(), torch.empty(0))).device
    rates = [rate for rate in RATES if rate * pixels >= MIN_MARKED or rate in RATES[-2:]]
    axes, models = {**SPECKLES, "rate": rates}, [model]
    if model.spec.architecture == "gr":
        axes = {**SPECKLES, "alpha": ALPHAS, "rate": rates}
        models = [build_model(ModelSpec("gr", options={"alpha": a})).to(device) for a in ALPHAS]
    kinds = list(itertools.product(*SPECKLES.values()))
    generator = torch.Generator(device).manual_seed(0)
    count = math.ceil(pixels / (2048 if model.spec.architecture == "compact" else 1024) ** 2)
    rim = min(max(each.margin for each in models), 48)
    side = round_up(math.ceil(math.sqrt(pixels / count)) + 2 * rim, model.alignment)
    runners = [_runner(each, device) for each in models]
    radius = suppression_radius(model)

    def strengths() -> Iterator[np.ndarray]:
        for done, (looks, down, across) in enumerate(kinds, 1):
            spectra = (Spectrum.with_correlation(down), Spectrum.with_correlation(across))
            images = [
                quick_speckle((1, side, side), looks, spectra, generator).sqrt()
                for _ in range(count)
            ]
            for run in runners:
                yield np.stack([run(image)[rim:-rim, rim:-rim] for image in images])
            if progress:
                progress(done, len(kinds))

    rows = in_threads(
        lambda maps: _logits(maps, rates, radius), strengths(), torch.get_num_threads()
    )
    logits = np.concatenate(list(rows))
    return ThresholdTable(axes, logits.round(3).tolist(), floor)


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
    loaded = load_model(model).to(choose_device(info, Settings(device=device).device))
    with atomic_output(output, overwrite=overwrite) as unfinished:
        thresholds = calibrate(loaded, pixels, floor, progress)
        unfinished.write_bytes(with_metadata(replace(info, thresholds=thresholds)))


def _runner(model: EdgeModel, device: torch.device) -> Callable[[torch.Tensor], np.ndarray]:
    """A function from a (1, H, W) amplitude to its strength, run as detection runs it."""

    def on_host(run: Runner) -> Callable[[torch.Tensor], np.ndarray]:
        return lambda image: run(image.numpy(), np.ones(image.shape[1:], bool))

    if device.type == "cpu":
        if model.spec.architecture == "gr":
            alpha = model.spec.options["alpha"]
            return on_host(lambda image, valid: gr_strength(image[0], valid, alpha))
        with suppress(ModelError):
            session = open_session(to_onnx(model.eval()), torch.get_num_threads())
            return on_host(partial(run_graph, session))
    frozen = model.for_inference()
    return torch.inference_mode()(lambda image: frozen(image[None])[0, 0].cpu().numpy())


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
        trials.append(logit(np.clip(threshold, 1e-9, 1 - 1e-7)))
        marked.append(max(sum(map(np.count_nonzero, edges)), 0.5) / maps.size)
        if marked[-1] >= rates[-1] or share >= 0.99:
            break
    return np.interp(np.log(rates), np.log(np.maximum.accumulate(marked)), trials)
