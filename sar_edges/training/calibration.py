"""Tabulating thresholds by running a model on flat speckle."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from sar_edges.detection.devices import choose_device
from sar_edges.detection.predictors import LARGE_MODEL, Hints, Predictor, make_predictor
from sar_edges.detection.resolution import for_stack
from sar_edges.detection.settings import Settings
from sar_edges.detection.thinning import LOW_SHARE, find_ridges, grade
from sar_edges.detection.thresholds import STEP, distance_rings
from sar_edges.detection.tiling import round_up
from sar_edges.detection.whitening import Taps
from sar_edges.errors import ModelError
from sar_edges.files import atomic_output
from sar_edges.linking import link
from sar_edges.machine import count_cores, free_memory
from sar_edges.models.metadata import ModelInfo, model_info
from sar_edges.models.thresholds import BORDER_DEPTHS, SHIFT_AXES, ThresholdTable
from sar_edges.models.weights import with_metadata
from sar_edges.simulation.speckle import look_weights, speckle_field
from sar_edges.speckle import Speckle, Spectra, Spectrum
from sar_edges.threads import in_threads

# The knots lie near Sentinel-1's own speckle: an IW SLC's 0.17 to 0.43, and a GRD's 0.6.
CORRELATIONS = [0.0, 0.2, 0.42, 0.65, 0.9]
SPECKLES = {
    "looks": [1.0, 2.0, 4.4, 6.6, 10.0, 17.0, 30.0, 100.0],
    "row_correlation": CORRELATIONS,
    "column_correlation": CORRELATIONS,
}
SMOOTH_LOOKS = [1.0, 2.0, 4.4, 10.0, 30.0, 100.0]  # enough, but for networks that GR saturates
FEW_SPECKLES = {  # for the rises beside unknown ground alone
    "looks": [1.0, 2.0, 6.6, 100.0],
    "row_correlation": CORRELATIONS[::2],
    "column_correlation": CORRELATIONS[::2],
}
RATES = [1e-5, 1e-4, 1e-3, 1e-2, 5e-2]
ALPHAS = [1.0, 2.0, 4.0, 8.0, 16.0, 32.0]
MIN_MARKED = 300  # a rate is tabulated only if the sample holds this many marked pixels
BORDER_PEAKS = 1e-3  # the share of pixels that count as peaks
DRAWN_LOOKS = 4  # more are made by narrowing these
DEFAULT_PIXELS = 4e6
DEFAULT_FLOOR = 0.15

Progress = Callable[[float, float], None]


def calibrate(
    info: ModelInfo,
    pixels: float,
    floor: float,
    device: str,
    progress: Progress | None = None,
    speckles: dict[str, list[float]] | None = None,
) -> ThresholdTable:
    """The thresholds of a model, from about `pixels` of each kind of speckle.

    The model runs as detection runs it. The table of `gr` covers every α.
    """
    if info.is_optical:
        raise ModelError("an optical model knows no speckle, and cannot be calibrated")
    axes = dict(speckles or SPECKLES)
    if not speckles and (info.is_ratio or info.is_light):
        axes["looks"] = [looks for looks in axes["looks"] if looks in SMOOTH_LOOKS]
    variants = [model_info(info.path, alpha) for alpha in ALPHAS] if info.is_ratio else [info]
    exact = device != "cpu" and info.parameters <= LARGE_MODEL  # as they run on the CPU
    predictors = [make_predictor(each, device, exact) for each in variants]
    rates = [rate for rate in RATES if rate * pixels >= MIN_MARKED or rate in RATES[-2:]]
    ground = _Ground(predictors[-1], pixels)
    correlations = list(itertools.product(axes["row_correlation"], axes["column_correlation"]))

    def kinds() -> Iterator[tuple[Predictor, np.ndarray]]:
        generator = torch.Generator(device).manual_seed(0)
        for pair in correlations:
            spectra = Spectrum.with_correlation(pair[0]), Spectrum.with_correlation(pair[1])
            for amplitudes in _speckles(ground.known.shape, axes["looks"], spectra, generator):
                amplitudes *= ground.known
                yield from ((predictor, amplitudes) for predictor in predictors)

    def measure(kind: tuple[Predictor, np.ndarray]) -> np.ndarray:
        predictor, amplitudes = kind
        images = zip(amplitudes[:, None], ground.known[:, None], strict=True)
        maps = np.stack([predictor(*image) for image in images])
        inner = np.ascontiguousarray(maps[:, *ground.inner])
        logits = _logits(inner, rates, predictor.suppression_radius)
        return np.concatenate([logits, ground.rises(maps, inner, predictor.margin)])

    rows, shape = [], (len(correlations), len(axes["looks"]), len(predictors))
    each = ground.known[0].size * predictors[0].pixel_bytes + 20 * ground.known.size
    for row in in_threads(
        measure, kinds(), max(min(count_cores(), free_memory() // (2 * each)), 1)
    ):
        rows.append(row)
        if progress:
            progress(len(rows), math.prod(shape))
    values = np.reshape(rows, (*shape, -1)).swapaxes(0, 1).round(3)
    logits, border = (part.ravel().tolist() for part in np.split(values, [len(rates)], -1))
    axes |= {"alpha": ALPHAS} if info.is_ratio else {}
    shifts = _shifts(info, pixels / 4, device, exact) if info.is_joint else ()
    return ThresholdTable({**axes, "rate": rates}, logits, floor, border, *shifts)


def _shifts(info: ModelInfo, pixels: float, device: str, exact: bool) -> list[list[float]]:
    """A joint model's `stacks` and `phase`: how far they move a threshold's logit."""
    looks, correlations, counts, rates = SHIFT_AXES.values()
    side, generator = round_up(math.isqrt(int(pixels)) + 128, 64), torch.Generator(device)
    side, inner = min(side, 2560), np.s_[None, 64:-64, 64:-64]

    def logits(samples: np.ndarray, count: int = 1, taps: Taps | None = None) -> np.ndarray:
        # Far apart, two pieces of one image are as independent as two images.
        places = [(n * side // count, round(n * 0.382 * side)) for n in range(count)]
        stack = np.stack([np.roll(samples, place, (0, 1)) for place in places])
        predictor = for_stack(make_predictor(info, device, exact, Hints(taps)), count)
        strength = predictor(stack, np.ones(stack.shape, bool))
        return _logits(np.ascontiguousarray(strength[inner]), rates, info.suppression_radius)

    stacks, phase = [], []
    for correlation in correlations:
        spectra = (Spectrum.with_correlation(correlation),) * 2
        images = _speckles((side, side), looks, spectra, generator.manual_seed(1))
        found = in_threads(lambda job: logits(*job), itertools.product(images, counts))
        by_count = np.reshape(list(found), (len(looks), len(counts), -1))
        stacks.append(by_count - by_count[:, :1])
        samples = speckle_field((side, side), spectra, generator, device).cpu().numpy()
        phase.append(logits(samples, taps=(spectra[0].whitening(),) * 2) - logits(abs(samples)))
    return [each.ravel().round(3).tolist() for each in (np.stack(stacks, 1), np.array(phase))]


def calibrate_borders(
    info: ModelInfo, pixels: float, floor: float, device: str, progress: Progress | None = None
) -> ThresholdTable:
    """A model's own table, raised beside unknown ground wherever a few kinds of speckle need it."""
    if (table := info.thresholds) is None:
        raise ModelError(f"{info.name} has no thresholds to keep; calibrate it without --borders")
    few = calibrate(info, pixels, floor, device, progress, FEW_SPECKLES)
    grid = Speckle(*np.ix_(*(table.axes[name] for name in SPECKLES)))  # type: ignore[arg-type]
    scales = [few.at_scale(alpha) for alpha in table.axes.get("alpha", [0])]
    rises = np.stack([each.border_rises(grid) for each in scales], -2).ravel().round(3)
    if len(table.border) == len(rises):
        rises = np.maximum(rises, table.border)
    return replace(table, floor=floor, border=rises.tolist())


def calibrate_file(
    model: str | Path,
    output: str | Path,
    *,
    pixels: float = DEFAULT_PIXELS,
    floor: float | None = None,
    borders: bool = False,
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
        thresholds = (calibrate_borders if borders else calibrate)(
            info, pixels, floor, device, progress
        )
        unfinished.write_bytes(with_metadata(replace(info, thresholds=thresholds)))


class _Ground:
    """Square images with nodata along two sides and the scene's border along the others."""

    NODATA = 40  # its greatest depth

    def __init__(self, predictor: Predictor, pixels: float) -> None:
        self.depths = tuple(depth for depth in BORDER_DEPTHS if depth <= max(64, predictor.margin))
        rim = self.depths[-1] + self.NODATA
        side = predictor.blended_side or round_up(
            math.ceil(math.sqrt(pixels / max(math.ceil(pixels / 1.1e6), 2))) + 2 * rim,
            math.lcm(predictor.alignment, STEP),
        )
        rim = min(rim, side // 3)
        self.inner = (slice(rim, -rim),) * 2
        y, x = np.ogrid[:side, :side]
        known = (y >= self.NODATA - 3) & (x >= self.NODATA * (0.5 + 0.5 * y / side))
        count = math.ceil(pixels / (side - 2 * rim) ** 2)
        self.known = np.stack([np.rot90(known, 2 * turn + turn // 2) for turn in range(count)])

        # The pixels of each ring beside nodata, and beside the border, as detection tells them.
        def rings(known: np.ndarray) -> np.ndarray:
            squares = [distance_rings(each[None], self.depths)[0] for each in known]
            return np.stack(squares).repeat(STEP, 1).repeat(STEP, 2)[:, :side, :side]

        ring, to_border = rings(self.known), rings(np.ones_like(self.known))
        self._rings = [
            [
                np.flatnonzero(self.known & (ring == index) & part)
                for index in range(len(self.depths))
            ]
            for part in (ring < to_border, ring == to_border)
        ]

    def rises(self, maps: np.ndarray, inner: np.ndarray, margin: int) -> np.ndarray:
        """By how much the logit's peaks within each depth stand above the inner ones."""

        def peak(strengths: np.ndarray) -> float:
            rank = int(len(strengths) * (1 - BORDER_PEAKS))
            return _logit(np.partition(strengths, rank)[rank]) if len(strengths) else -np.inf

        peaks = np.max([[peak(maps.take(ring)) for ring in rings] for rings in self._rings], 0)
        in_reach = np.array([0, *self.depths[:-1]]) < margin  # further in, a rise is only chance
        return np.maximum(peaks - peak(inner.ravel()[::7]), 0) * in_reach


def _speckles(
    shape: tuple[int, ...], all_looks: list[float], spectra: Spectra, generator: torch.Generator
) -> Iterator[np.ndarray]:
    """The amplitude of flat speckle at each number of looks, all made from the same few fields."""
    fields = []
    for _ in range(min(math.ceil(max(all_looks)), DRAWN_LOOKS)):
        field = speckle_field(shape, spectra, generator, generator.device)
        fields.append(field.real.square().addcmul_(field.imag, field.imag))
    # The cube root of a gamma variable is nearly normal, so more looks only narrow it.
    root = (sum(fields[1:], fields[0]) / len(fields)).log_().div_(3).exp_()
    for looks in all_looks:
        if looks <= DRAWN_LOOKS:
            terms = [
                weight * field for weight, field in zip(look_weights(looks), fields, strict=False)
            ]
            amplitude = sum(terms[1:], terms[0]).sqrt_()
        else:
            scale = math.sqrt(DRAWN_LOOKS / looks)
            narrowed = (root * scale).add_(
                1 - 1 / (9 * looks) - (1 - 1 / (9 * DRAWN_LOOKS)) * scale
            )
            amplitude = narrowed.sqrt().mul_(narrowed)
        yield amplitude.cpu().numpy()


def _logit(strength: float) -> float:
    strength = min(max(float(strength), 1e-9), 1 - 1e-7)
    return math.log(strength / (1 - strength))


def _logits(maps: np.ndarray, rates: list[float], radius: int) -> np.ndarray:
    """The thresholds' logits for these maps, read off a ladder of trial thresholds."""
    ranked = np.sort(maps.ravel()[::17])
    trials: list[float] = []
    marked: list[float] = []
    strength = maps.reshape(-1, maps.shape[-1])  # one tall map, whose few seams hardly count
    valid, rows = np.ones(strength.shape, bool), np.zeros(len(strength), np.intp)
    for share in rates[0] / 10 * 3.0 ** np.arange(24):
        threshold = float(ranked[-1 - int(min(share, 0.99) * len(ranked))])
        # High rates are known well enough from a few rows, and cost the most to thin.
        enough = 3e3 / max([1e-9, *marked])
        part = slice(max(math.ceil(enough / strength.shape[1]), 128))
        ridges = find_ridges(strength[part], valid[part], radius, threshold * LOW_SHARE)
        high = np.full((1, strength.shape[1]), threshold)
        edges = link(grade(strength[part], valid[part], ridges, high, rows[part])[0])
        trials.append(_logit(threshold))
        marked.append(max(int(np.count_nonzero(edges)), 0.5) / edges.size)
        if marked[-1] >= rates[-1] or share >= 0.99:
            break
    return np.interp(np.log(rates), np.log(np.maximum.accumulate(marked)), trials)
