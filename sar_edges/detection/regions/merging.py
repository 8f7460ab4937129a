"""Which regions join.

A border's salience grows with its mean strength, with the contrast between its sides, and with
their size, since a faint border is more credible between large regions. The level rises in
steps. At each, every region joins its least salient neighbour, if that is the larger of the two
and the border is under the level. The work is whole passes over arrays, and the result does not
depend on the order of the regions.
"""

from typing import NamedTuple

import numpy as np

from sar_edges.compiled import kernel
from sar_edges.detection.plan import Plan
from sar_edges.detection.regions.graph import AREA, LENGTH, PIXELS, STRENGTH, Graph

NETWORK_LEVEL, GR_LEVEL = 0.16, 0.1  # the least, since texture does not fade as speckle does
STACK_LEVEL = 1.2  # times as high, since several channels make every border stronger
FULL_CONTRAST = 2.0  # in dB; a border with less counts for less
STARK_CONTRAST = 6.0  # in dB; one with more counts for more, as round an islet or a ship
CONTRAST_ALLOWANCE = 0.5  # in dB; so that a strong line can part two fields of one shade
USUAL_SIZE = 300.0  # in pixels; a border between such regions is as salient as it is strong
FULL_SIZE = 5000.0  # more adds nothing, so that a wide sea stays whole
SIZE_POWER = 0.3
STEPS = 1.4 ** np.arange(-8, 0)  # shares of the level
LEAST_EXCESS = 0.05  # a share of the strength, which keeps the order of borders in the noise


class Scale(NamedTuple):
    """How to read a model's strength on one scene."""

    noise: float  # the strength of a border that only speckle has made
    level: float  # the salience under which regions join


def scale_of(plan: Plan, channels: int, merge: float) -> Scale:
    """The level rises with the threshold of edges, where speckle has raised that far.

    A network gives a border in flat speckle next to no strength. GR gives it half the threshold.
    """
    threshold = max(zone.threshold for zone in plan.zones)
    merge *= STACK_LEVEL if channels > 1 else 1
    if plan.info.spec.architecture == "gr":
        return Scale(threshold / 2, merge * max(GR_LEVEL, threshold / 3))
    return Scale(0.0, merge * max(NETWORK_LEVEL, threshold / 2))


def merge(graph: Graph, scale: Scale) -> None:
    """Join regions until no border's salience is under the level."""
    for step in STEPS:
        graph.join(_weakest(graph, scale.noise, step * scale.level))
    while len(pairs := _weakest(graph, scale.noise, scale.level)):
        graph.join(pairs)


def absorb(graph: Graph, min_area: float, chosen: np.ndarray) -> np.ndarray:
    """Join each region under an area to a larger neighbour, and carry a flag of the regions along.

    The smallest go first. A region takes the flag of the one that absorbs it.
    """
    for least in min_area * np.r_[STEPS[::2], 1]:
        while True:
            areas = graph.sums[:, AREA]
            one, other = graph.pairs.T
            smaller = np.minimum(areas[one], areas[other]) < least
            pairs = _choose(graph.pairs[smaller], salience(graph, 0.0)[smaller], areas, np.inf)
            if not len(pairs):
                break
            stays = np.ones(len(graph), bool)
            stays[pairs[:, 0]] = False
            chosen = chosen[stays][np.argsort(graph.join(pairs)[stays])]
    return chosen


def dissolve(graph: Graph, chosen: np.ndarray) -> np.ndarray:
    """Join neighbours whose flags are alike, and return the flags of the new regions."""
    one, other = graph.pairs.T
    numbers = graph.join(graph.pairs[chosen[one] == chosen[other]])
    return np.bincount(numbers, chosen) > 0


def salience(graph: Graph, noise: float) -> np.ndarray:
    """How much each border stands out, on the scale of the edge strength."""
    db, pixels = graph.db.astype(np.float32), graph.sums[:, PIXELS].astype(np.float32)
    strength, size = _strength_and_size(graph.pairs, graph.borders, db, pixels, noise)
    return np.multiply(strength, np.power(size, np.float32(SIZE_POWER), out=size), out=size)


def _weakest(graph: Graph, noise: float, level: float) -> np.ndarray:
    return _choose(graph.pairs, salience(graph, noise), graph.sums[:, PIXELS], level)


@kernel
def _strength_and_size(
    pairs: np.ndarray, borders: np.ndarray, db: np.ndarray, pixels: np.ndarray, noise: float
) -> tuple[np.ndarray, np.ndarray]:
    strength, size = np.empty(len(pairs), np.float32), np.empty(len(pairs), np.float32)
    for index in range(len(pairs)):
        one, other = pairs[index, 0], pairs[index, 1]
        squares, shared = np.float32(0), 0
        for channel in range(db.shape[1]):
            difference = db[one, channel] - db[other, channel]
            if difference == difference:
                squares, shared = squares + difference * difference, shared + 1
        contrast = np.sqrt(squares / np.float32(max(shared, 1)))
        mean = borders[index, STRENGTH] / borders[index, LENGTH]
        share = min((contrast + CONTRAST_ALLOWANCE) / (FULL_CONTRAST + CONTRAST_ALLOWANCE), 1.0)
        share *= max(contrast / STARK_CONTRAST, 1.0)
        strength[index] = max(mean - noise, LEAST_EXCESS * mean) * np.sqrt(np.float32(share))
        harmonic = pixels[one] * pixels[other] / (pixels[one] + pixels[other])
        size[index] = min(harmonic, FULL_SIZE) * (1 / USUAL_SIZE)
    return strength, size


@kernel
def _choose(
    pairs: np.ndarray, saliences: np.ndarray, sizes: np.ndarray, level: float
) -> np.ndarray:
    """The borders under the level that are the least salient of their smaller side."""
    least = np.full(len(sizes), np.inf, np.float32)
    for index in range(len(pairs)):
        one, other = pairs[index, 0], pairs[index, 1]
        least[one] = min(least[one], saliences[index])
        least[other] = min(least[other], saliences[index])
    chosen, count = np.empty((len(sizes), 2), np.int32), 0
    places = np.zeros(len(sizes), np.int32)  # of each region's choice, counted from 1
    for index in range(len(pairs)):
        if saliences[index] < level:
            one, other = pairs[index, 0], pairs[index, 1]
            smaller = one if sizes[one] < sizes[other] else other
            if saliences[index] == least[smaller]:
                if not places[smaller]:
                    chosen[count, 0], chosen[count, 1] = smaller, one + other - smaller
                    places[smaller] = count = count + 1
                at = places[smaller] - 1  # of two that tie, it joins the first
                chosen[at, 1] = min(chosen[at, 1], one + other - smaller)
    return chosen[:count]
