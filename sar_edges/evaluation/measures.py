"""The two measures that predict how a detector does on real scenes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sar_edges.evaluation.contrast import CONTRASTS_DB, PRODUCTS, ContrastTest
from sar_edges.evaluation.detectors import Detector
from sar_edges.evaluation.repeatability import repeatability


def measure_repeatability(
    detector: Detector, stacks: Mapping[str, Sequence[np.ndarray]]
) -> dict[str, Any]:
    """The repeatability of each stack of dates, and the mean over stacks."""
    shares = {name: repeatability(detector.ridges, dates) for name, dates in stacks.items()}
    return {"mean": float(np.mean(list(shares.values()))), "stacks": shares}


def measure_contrast(detector: Detector, test: ContrastTest) -> dict[str, dict[str, float]]:
    """F at 3 pixels by product and contrast."""
    return {
        product: {f"{db} dB": test.best_f(detector.ridges, product, db) for db in CONTRASTS_DB}
        for product in PRODUCTS
    }
