"""Predictors: from a tile of one or more channels to edge strength.

This module alone knows which kinds of model there are, and what each runs in.
"""

import math
import operator
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from sar_edges.detection.devices import choose_device, free_gpu_memory, say_using_cpu
from sar_edges.detection.local_ratios import local_ratios
from sar_edges.detection.settings import Settings
from sar_edges.detection.whitening import CELL as WHITENING_CELL
from sar_edges.detection.whitening import Taps, whiten
from sar_edges.machine import has_bfloat16
from sar_edges.models.metadata import ModelInfo, model_info
from sar_edges.models.thresholds import ThresholdTable

LARGE_MODEL = 4_000_000  # parameters; below this, bf16 on a CPU does not repay torch's start-up
GPU_TOLERANCE = 0.02  # the mean difference in strength that 8 or 16 bits stay well within
_LOADING = threading.Lock()  # torch's exporter is not safe in threads

# From samples (C, H, W), where each is known (C, H, W) and a number of threads, to strength (H, W).
Predict = Callable[[np.ndarray, np.ndarray, int], np.ndarray]


class Runtime(Protocol):
    """What runs a network's graphs: `GraphRuntime` or `TorchRuntime`."""

    eight_bit: bool  # whether it takes the joint network's ratios as int8

    def run(self, name: str, *inputs: Any, threads: int = 1) -> list[Any]:
        """A graph's outputs. They can be summed, given to another graph, or fetched."""

    def fetch(self, output: Any) -> np.ndarray: ...


@dataclass(frozen=True)
class Predictor:
    """A way to find edge strength, and what it needs. `dataclasses.replace` makes a wrapper."""

    predict: Predict  # for sizes that are multiples of `alignment`
    margin: int  # how far away a sample can still change the strength
    alignment: int  # tiles start on multiples of it
    pixel_bytes: int  # of working memory
    suppression_radius: int
    thresholds: ThresholdTable | None
    uses_phase: bool = False  # if so, it takes a complex scene's samples as complex64
    blended_side: int | None = None  # its tiles' side, where each pixel depends on all of a tile
    device_bytes: int | None = None  # the free memory of the GPU that it runs on

    def __call__(self, samples: np.ndarray, known: np.ndarray, threads: int = 1) -> np.ndarray:
        """The float32 strength of a tile of any size. Where nothing is known, it means nothing."""
        height, width = known.shape[1:]
        if not known.any():
            return np.zeros((height, width), np.float32)
        padding = ((0, 0), (0, -height % self.alignment), (0, -width % self.alignment))
        if np.any(padding):
            samples, known = np.pad(samples, padding), np.pad(known, padding)
        return self.predict(samples, known, threads)[:height, :width]


class Hints(NamedTuple):
    """What the joint network is told of a scene."""

    taps: Taps | None = None  # that whiten its complex samples
    correlation: float = 0  # of the speckle between its channels


NO_HINTS = Hints()


def choose_predictor(
    info: ModelInfo, settings: Settings, pixels: float, hints: Hints = NO_HINTS
) -> Predictor:
    """A model on the device that suits a job. Under `auto`, a GPU must first agree with the CPU."""
    device, exact = choose_device(info, settings.device, pixels), settings.precision == "float32"
    on_cpu = make_predictor(info, "cpu", exact, hints)
    if device == "cpu":
        return on_cpu
    on_gpu = make_predictor(info, device, exact, hints)
    if settings.device == "auto" and (problem := _disagreement(on_cpu, on_gpu)):
        say_using_cpu(f"{info.name} {problem} on {device}")
        return on_cpu
    return on_gpu


def make_predictor(
    info: ModelInfo, device: str = "cpu", exact: bool = False, hints: Hints = NO_HINTS
) -> Predictor:
    """A model on `cpu` or `cuda:N`. Nothing is loaded until the first tile. `exact` is float32."""
    runtime = cache(partial(_runtime, info, device, exact))

    def network(image: np.ndarray, known: np.ndarray, threads: int) -> np.ndarray:
        [strength] = runtime().run("forward", image[None], known[None, :1], threads=threads)
        return runtime().fetch(strength)[0, 0]

    def optical(colours: np.ndarray, known: np.ndarray, threads: int) -> np.ndarray:
        return network(colours * np.float32(255), known, threads)

    def ratio(amplitude: np.ndarray, known: np.ndarray, _: int) -> np.ndarray:
        from sar_edges.detection.ratio import gr_strength

        return gr_strength(amplitude[0], known[0], info.spec.options["alpha"])

    predictor = Predictor(
        ratio if info.is_ratio and device == "cpu" else optical if info.is_optical else network,
        info.margin,
        info.alignment,
        info.pixel_bytes,
        info.suppression_radius,
        info.own_thresholds,
        blended_side=info.blended_side,
        device_bytes=None if device == "cpu" else free_gpu_memory(device),
    )
    if info.is_joint:
        return all_channels(predictor, runtime, hints)
    return predictor if info.is_optical else per_channel(predictor, 2 if info.is_ratio else 1)


def all_channels(plain: Predictor, runtime: Callable[[], Runtime], hints: Hints) -> Predictor:
    """Run the joint network's encoder on each channel, and the rest of it once."""
    taps, correlation = hints

    def inputs(samples: np.ndarray, known: np.ndarray) -> list[np.ndarray]:
        amplitude = whitened = samples
        if taps and np.iscomplexobj(samples):
            amplitude, whitened = whiten(samples, taps)
        return [
            each[None] for each in local_ratios(amplitude, known, whitened, runtime().eight_bit)
        ]

    def predict(samples: np.ndarray, known: np.ndarray, threads: int) -> np.ndarray:
        run = partial(runtime().run, threads=threads)
        sums: list[Any] = []
        if len(samples) == 1:
            return runtime().fetch(*run("single", *inputs(samples[0], known[0])[:2]))[0, 0]
        for channel in zip(samples, known, strict=True):
            terms = run("terms", *inputs(*channel))
            sums = list(map(operator.iadd, sums, terms)) or terms
        # The squared weights tell the network how much noise is left. Shared speckle leaves more.
        for weights, squares in zip(sums[1::3], sums[2::3], strict=True):
            squares += correlation * (weights * weights - squares)
        return runtime().fetch(*run("from_sums", *sums))[0, 0]

    alignment = math.lcm(plain.alignment, WHITENING_CELL if taps else 1)
    return replace(plain, predict=predict, alignment=alignment, uses_phase=bool(taps))


def per_channel(single: Predictor, power: int) -> Predictor:
    """Run on each channel alone, and average a power of the odds over those that a pixel has.

    Averaging the images would cancel an edge that is bright to dark in one channel and dark to
    bright in another, and would let the channel with the highest gain decide.
    """

    def predict(samples: np.ndarray, known: np.ndarray, threads: int) -> np.ndarray:
        if len(samples) == 1:
            return single.predict(samples, known, threads)
        total = np.zeros(known.shape[1:], np.float32)
        for channel, valid in zip(samples, known, strict=True):
            strength = single(channel[None], valid[None], threads)
            np.add(total, (strength / np.maximum(1 - strength, 1e-6)) ** power, total, where=valid)
        odds = (total / known.sum(0, np.float32).clip(1)) ** (1 / power)
        return odds / (1 + odds)

    return replace(single, predict=predict)


def _disagreement(on_cpu: Predictor, on_gpu: Predictor) -> str | None:
    """What goes wrong on a GPU with one small tile: a step in speckle."""
    speckle = np.random.default_rng(0).rayleigh(size=(3, 128, 128))
    samples = (speckle * np.where(np.arange(128) < 64, 0.05, 0.2)).astype(np.float32)
    known = np.ones(samples.shape, bool)
    expected = on_cpu(samples, known)
    try:
        errors = np.abs(on_gpu(samples, known) - expected)
    except Exception as error:  # whatever it is, the CPU can do the job
        return "fails ({})".format(str(error).partition("\n")[0])
    agrees = errors.mean() <= GPU_TOLERANCE and errors.max() <= max(expected.max() / 2, 0.1)
    return None if agrees else f"differs from the CPU by up to {errors.max():.2g}"


def _runtime(info: ModelInfo, device: str, exact: bool) -> Runtime:
    with _LOADING:
        if info.module is not None:  # it may have been changed since the last job
            return _load(info, device, exact)
        # A forked child must not use its parent's runtimes, whose threads it lacks.
        identity = (info.path.stat().st_mtime_ns, info.path.stat().st_ino, os.getpid())
        alpha = info.spec.options["alpha"] if info.is_ratio else None
        return _load_file(info.path.resolve(), alpha, device, exact, identity)


@lru_cache(maxsize=4)
def _load_file(path: Path, alpha: float | None, device: str, exact: bool, _: object) -> Runtime:
    return _load(model_info(path, alpha), device, exact)


def _load(info: ModelInfo, device: str, exact: bool) -> Runtime:
    reduced = not exact and (device != "cpu" or (info.parameters > LARGE_MODEL and has_bfloat16()))
    if device == "cpu" and not reduced and info.module is None:
        from sar_edges.models.graphs import load_runtime

        if runtime := load_runtime(info, exact):
            return runtime
    from sar_edges.detection.accelerated import TorchRuntime

    return TorchRuntime(info, device, reduced)
