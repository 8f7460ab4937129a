"""What combining two channels gains, on simulated fields: `python -m bench.channels`."""

import sys

import numpy as np
import torch
from scipy.spatial import KDTree

import sar_edges
from sar_edges.evaluation.matching import match_pixels
from sar_edges.simulation.speckle import add_speckle
from sar_edges.speckle import SENSORS

FIELD_PIXELS = 80 * 80
# The second channel's field levels in dB, from the first's and from fresh ones.
CASES = {
    "the same contrasts": lambda first, fresh: first,
    "opposite contrasts": lambda first, fresh: -first,
    "unrelated contrasts": lambda first, fresh: fresh,
    "half the contrast": lambda first, fresh: first / 2,
    "no contrast": lambda first, fresh: 0 * first,
}


def speckled(decibels: np.ndarray) -> np.ndarray:
    """One-look IW speckle on two channels, the second 7 dB darker."""
    amplitude = 10 ** (torch.tensor(decibels - [[[0]], [[7]]]).float() / 20)
    return add_speckle(amplitude, 1, SENSORS["iw2"], torch.Generator().manual_seed(0)).numpy()


def f_scores(model: str, case: str, side: int) -> list[float]:
    """F at 3 pixels and the default threshold, of each channel alone and of the two together."""
    random, count = np.random.default_rng(0), side**2 // FIELD_PIXELS
    pixels = np.moveaxis(np.indices((side, side)), 0, -1)
    fields = KDTree(random.uniform(0, side, (count, 2))).query(pixels)[1]
    truth = np.zeros(fields.shape, bool)
    truth[1:, 1:] = (fields[1:, 1:] != fields[:-1, 1:]) | (fields[1:, 1:] != fields[1:, :-1])
    first, fresh = random.normal(0, 2, (2, count))
    pair = speckled(np.stack([first, CASES[case](first, fresh)])[:, fields])
    maps = [_edges(source, model) for source in (*pair, pair)]
    return [2 * len(match_pixels(edges, truth, 3)) / (edges.sum() + truth.sum()) for edges in maps]


def _edges(source: np.ndarray, model: str, **options: float) -> np.ndarray:
    return sar_edges.detect(
        source, model, scale="amplitude", stack=source.ndim == 3, **options
    ).edges


def main(models: list[str]) -> None:
    print("| Model | The second channel has | First | Second | Both |\n|---|---|---|---|---|")
    for model in models:
        for case in CASES:
            scores = (f"{score:.3f}" for score in f_scores(model, case, 1024))
            print("|", " | ".join([f"`{model}`", case, *scores]), "|")
    flat = speckled(np.zeros((2, 3000, 3000)))
    for model in models:
        marked = _edges(flat, model, false_alarms=1e-4).mean()
        print(f"{model} marks {marked:.1e} of two flat channels when asked for 1e-4")


if __name__ == "__main__":
    main(sys.argv[1:] or ["compact", "gr"])
