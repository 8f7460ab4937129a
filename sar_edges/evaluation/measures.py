"""What is measured of a model: the BSDS scores, and two measures on SAR scenes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from sar_edges.errors import InputError, UsageError
from sar_edges.evaluation.benchmark import Case, Protocol, score_cases
from sar_edges.evaluation.contrast import CONTRASTS_DB, PRODUCTS, ContrastTest
from sar_edges.evaluation.detectors import Detector
from sar_edges.evaluation.images import ImageSet
from sar_edges.evaluation.repeatability import repeatability
from sar_edges.evaluation.scores import average


def measure_scores(
    detector: Detector,
    images: ImageSet,
    protocol: Protocol,
    *,
    sides: bool = False,
    depth: Detector | None = None,
    jobs: int | None = None,
    advance: Callable[[], None] = lambda: None,
) -> dict[str, dict[str, Any]]:
    """The BSDS scores by method, as the mean over the draws of the speckle.

    `sides` adds a method for each side output. `depth`, a model for the HHA images, adds itself
    and, in first place, the mean of both maps.
    """
    images = images.suited_to(detector.is_optical)
    if depth and not (depth.is_optical and detector.is_optical):
        raise UsageError("the RGB+HHA average takes two optical models")
    protocol = replace(protocol, nms_radius=detector.radius)
    draws = [
        score_cases(_predict(detector, images, seed, sides, depth), protocol, jobs, advance)
        for seed in images.draws
    ]
    means = {method: average([draw[method] for draw in draws]) for method in draws[0]}
    return {
        method: asdict(scores)
        | (protocol.outline_found(scores) if images.survey.are_outlines else {})
        | {"ods_by_seed": [draw[method].ods for draw in draws]}
        | {"settings": images.describe() | {"nms_radius": detector.radius}}
        for method, scores in means.items()
    }


def _predict(
    detector: Detector, images: ImageSet, seed: int, sides: bool, depth: Detector | None
) -> Iterator[Case]:
    hha = replace(images, modality="hha").read(seed)
    for each in images.read(seed):
        *side_maps, fused = detector.maps(each.image, each.valid)
        maps = {detector.name: fused}
        if depth:
            twin = next(hha, None)
            if twin is None or (twin.name, twin.image.shape) != (each.name, each.image.shape):
                raise InputError(f"the HHA images of {images.source} differ at {each.name}")
            from_depth = depth.maps(twin.image)[-1]
            maps = {"RGB+HHA": (fused + from_depth) / 2, "RGB": fused, "HHA": from_depth}
        if sides:
            maps |= {f"{detector.name} side {n}": side for n, side in enumerate(side_maps, 1)}
        yield Case(each.name, maps, each.annotations)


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
