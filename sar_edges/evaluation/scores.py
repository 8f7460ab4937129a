"""ODS, OIS and AP from the counts of matched pixels."""

from dataclasses import dataclass

import numpy as np

from sar_edges.evaluation.matching import THRESHOLDS


@dataclass(frozen=True)
class Scores:
    """The BSDS scores, the point of the curve where ODS is reached, and the curve itself."""

    ods: float
    ois: float
    ap: float
    ods_threshold: float
    ods_recall: float
    ods_precision: float
    recall: list[float]
    precision: list[float]
    marked: list[float]  # the share of the labelled pixels that each threshold keeps


def summarise(counts: np.ndarray, thresholds: np.ndarray = THRESHOLDS, pixels: int = 1) -> Scores:
    """Score an (images, thresholds, 4) stack of `count_matches`, on so many labelled pixels."""
    recall, precision = _rates(counts.sum(axis=0))
    steps = np.arange(len(thresholds))
    between = np.linspace(0, steps[-1], 99 * steps[-1] + 1)
    fine = np.array([np.interp(between, steps, each) for each in (thresholds, recall, precision)])
    at_ods = fine[:, f_measure(fine[1], fine[2]).argmax()].tolist()
    best_steps = f_measure(*_rates(counts)).argmax(axis=1)
    at_ois = _rates(counts[np.arange(len(counts)), best_steps].sum(axis=0))
    return Scores(
        float(f_measure(*at_ods[1:])),
        float(f_measure(*at_ois)),
        _average_precision(recall, precision),
        at_ods[0],
        at_ods[1],
        at_ods[2],
        recall.tolist(),
        precision.tolist(),
        (counts[..., 3].sum(axis=0) / max(pixels, 1)).tolist(),
    )


def average(runs: list[Scores]) -> Scores:
    """The mean of every figure over several runs, such as draws of the speckle."""
    means = {key: np.mean([vars(run)[key] for run in runs], axis=0) for key in vars(runs[0])}
    return Scores(**{key: mean.tolist() for key, mean in means.items()})


def f_measure(recall: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """The harmonic mean, and 0 where both are 0."""
    return 2 * recall * precision / np.maximum(recall + precision, 1e-12)


def _rates(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    recalled, annotated, correct, kept = np.moveaxis(counts, -1, 0)
    return recalled / np.maximum(annotated, 1), correct / np.maximum(kept, 1)


def _average_precision(recall: np.ndarray, precision: np.ndarray) -> float:
    recall, first = np.unique(recall, return_index=True)
    if len(recall) < 2:
        return 0.0
    return float(np.interp(np.arange(101) / 100, recall, precision[first], 0, 0).sum() / 100)
