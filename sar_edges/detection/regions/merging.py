"""Which regions join.

A border's salience grows with its mean strength, with the contrast between its sides, and with
their size, since a faint border is more credible between large regions. The level rises in
steps. At each, every region joins its least salient neighbour, if that is the larger of the two
and the border is under the level. The work is whole passes over arrays, and the result does not
depend on the order of the regions.
"""

import numpy as np

from sar_edges.compiled import kernel
from sar_edges.detection.regions.graph import AREA, LENGTH, PIXELS, STRENGTH, Graph

CONTRAST_WEIGHT = 0.05  # the strength that a dB of contrast is worth
FULL_CONTRAST = 2.0  # in dB; more adds nothing, or a bright target would outweigh any edge
USUAL_SIZE = 300.0  # in pixels; a border between such regions is as salient as it is strong
FULL_SIZE = 10_000.0  # more adds nothing, so that a wide sea stays whole
SIZE_POWER = 0.3
STEPS = 1.4 ** np.arange(-8, 0)  # shares of the level


def merge(graph: Graph, level: float) -> None:
    """Join regions until no border's salience is under the level."""
    for step in STEPS:
        graph.join(_weakest(graph, salience(graph), step * level))
    while len(pairs := _weakest(graph, salience(graph), level)):
        graph.join(pairs)


def absorb(graph: Graph, min_area: float, chosen: np.ndarray) -> np.ndarray:
    """Join each region under an area to a larger neighbour, and carry a flag of the regions along.

    The smallest go first. A region takes the flag of the one that absorbs it.
    """
    for least in min_area * np.r_[STEPS[::2], 1]:
        while True:
            areas = graph.sums[:, AREA].copy()
            one, other = graph.pairs.T
            smaller = np.minimum(areas[one], areas[other]) < least
            pairs = _choose(graph.pairs[smaller], salience(graph)[smaller], areas, np.inf)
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


def salience(graph: Graph) -> np.ndarray:
    """How much each border stands out, on the scale of the edge strength."""
    db, pixels = graph.db.astype(np.float32), graph.sums[:, PIXELS].astype(np.float32)
    strength, size = _strength_and_size(graph.pairs, graph.borders, db, pixels)
    return np.multiply(strength, np.power(size, np.float32(SIZE_POWER), out=size), out=size)


def _weakest(graph: Graph, saliences: np.ndarray, level: float) -> np.ndarray:
    return _choose(graph.pairs, saliences, graph.sums[:, PIXELS].copy(), level)


@kernel
def _strength_and_size(
    pairs: np.ndarray, borders: np.ndarray, db: np.ndarray, pixels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    strength, size = np.empty(len(pairs), np.float32), np.empty(len(pairs), np.float32)
    for index in range(len(pairs)):
        one, other = pairs[index, 0], pairs[index, 1]
        squares, shared = np.float32(0), 0
        for channel in range(db.shape[1]):
            difference = db[one, channel] - db[other, channel]
            if difference == difference:
                squares, shared = squares + difference * difference, shared + 1
        contrast = min(np.sqrt(squares / np.float32(max(shared, 1))), FULL_CONTRAST)
        mean = borders[index, STRENGTH] / borders[index, LENGTH]
        strength[index] = mean + CONTRAST_WEIGHT * contrast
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
    for index in range(len(pairs)):
        if saliences[index] < level:
            one, other = pairs[index, 0], pairs[index, 1]
            smaller = one if sizes[one] < sizes[other] else other
            if saliences[index] == least[smaller]:
                chosen[count, 0], chosen[count, 1] = smaller, one + other - smaller
                least[smaller] = -1  # of two that tie, it joins only one
                count += 1
    return chosen[:count]
