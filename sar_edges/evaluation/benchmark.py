"""The BSDS protocol: from a map and its annotations to counts, and from many to scores."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sar_edges.detection.thinning import suppress
from sar_edges.errors import InputError, UsageError
from sar_edges.evaluation.matching import count_matches
from sar_edges.evaluation.morphology import thin
from sar_edges.evaluation.scores import Scores, summarise
from sar_edges.threads import in_threads

FADED_RIM = 5  # pixels
OUTLINE_BUDGET = 0.04
MAX_THRESHOLDS = 9999
MAX_NMS_RADIUS = 32


class Case(NamedTuple):
    """One image: each method's strength in 0..1, and the truth as `read_annotations` gives it."""

    name: str
    maps: dict[str, np.ndarray]
    annotations: np.ndarray

    @property
    def known(self) -> np.ndarray:
        """The pixels that are labelled."""
        return self.annotations.min(axis=0) >= 0


@dataclass(frozen=True)
class Protocol:
    """How maps are scored. The defaults are those of BSDS500."""

    tolerance: float = 0.0075  # as a share of the image's diagonal
    tolerance_pixels: float | None = None  # in place of the share
    nms_radius: int = 1  # 0 for maps that are already thin
    thresholds: int = 99
    truth_level: float = 0.1  # the share of its brightest value at which a grey truth is an edge

    def __post_init__(self) -> None:
        if not 0 <= self.tolerance < 1:
            raise UsageError(
                f"--tolerance is a share of the diagonal, such as 0.0075, not {self.tolerance:g}; "
                "for a distance use --tolerance-pixels"
            )
        for option, value, least, most in (
            ("tolerance-pixels", self.tolerance_pixels or 0, 0, 10_000),
            ("nms-radius", self.nms_radius, 0, MAX_NMS_RADIUS),
            ("thresholds", self.thresholds, 1, MAX_THRESHOLDS),
            ("truth-level", self.truth_level, 0.001, 1),
        ):
            if not least <= value <= most:
                raise UsageError(f"--{option} must lie between {least} and {most}, not {value}")

    def outline_found(self, scores: Scores) -> dict[str, float]:
        """The share of a mask's outline that a map finds, and of the ground that it marks for it.

        A mask leaves out the edges within its classes, so precision says little. A thin map is
        taken as it is. A strength is cut where it marks `OUTLINE_BUDGET` of the ground.
        """
        marked = np.array(scores.marked)
        fitting = np.flatnonzero(marked <= (OUTLINE_BUDGET if self.nms_radius else 1))
        at = fitting[0] if len(fitting) else -1
        return {"outline_found": scores.recall[at], "ground_marked": scores.marked[at]}

    @property
    def levels(self) -> np.ndarray:
        """The thresholds, evenly spaced between 0 and 1."""
        return np.arange(1, self.thresholds + 1) / (self.thresholds + 1)

    def count(self, case: Case) -> dict[str, np.ndarray]:
        """Each method's counts at every threshold. Pixels with no truth are left out."""
        truths = np.array([self._edges(each) for each in case.annotations])
        if (case.annotations >= self.truth_level).mean() > 0.5:
            raise InputError(
                f"the truth of {case.name} marks most of the image as edges; "
                "check that it is a label, and --truth-kind"
            )
        known = case.known
        radius = self.tolerance_pixels
        if radius is None:
            radius = self.tolerance * math.hypot(*known.shape)
        return {
            method: count_matches(self._ridges(strength) * known, truths, radius, self.levels)
            for method, strength in case.maps.items()
        }

    def _edges(self, annotation: np.ndarray) -> np.ndarray:
        peak = annotation.max()
        edges = (annotation > 0) & (annotation >= self.truth_level * peak)
        return thin(edges)  # as the maps are, or half of a thick line could never be matched

    def _ridges(self, strength: np.ndarray) -> np.ndarray:
        if not self.nms_radius:
            return strength
        ridges = suppress(strength, self.nms_radius)
        rim = min(FADED_RIM, min(ridges.shape) // 2)
        for step in range(rim):
            ridges[[step, -1 - step]] *= step / rim
            ridges[:, [step, -1 - step]] *= step / rim
        return ridges


def score_cases(
    cases: Iterable[Case],
    protocol: Protocol,
    jobs: int | None = None,
    advance: Callable[[], None] = lambda: None,
) -> dict[str, Scores]:
    """Each method's scores. `advance` is called after every image."""
    counts, pixels = defaultdict(list), []

    def count(case: Case) -> dict[str, np.ndarray]:
        pixels.append(int(case.known.sum()))
        return protocol.count(case)

    for counted in in_threads(count, cases, jobs):
        for method, rows in counted.items():
            counts[method].append(rows)
        advance()
    return {
        method: summarise(np.array(rows), protocol.levels, sum(pixels))
        for method, rows in counts.items()
    }
