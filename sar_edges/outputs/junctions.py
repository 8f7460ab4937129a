"""Joining chains into lines that run on through junctions.

An arm is a chain as seen from one of its ends: arm `2 * i` leaves by the first pixel of chain `i`,
and arm `2 * i + 1` by its last. Two arms make a good line if it turns little, has a high contrast
of one sign, keeps the same ground on its dark side, and goes on for a long way in both directions.
"""

from dataclasses import dataclass

import numpy as np

from sar_edges.compiled import kernel
from sar_edges.outputs.chains import COL, DEGREE, LEFT, RIGHT, ROW, VALUE, Chains, follow

_SPUR = 8  # steps
_BRIDGE = 6  # thinning splits a crossing into two junctions, up to this many steps apart
_HEADING = 8  # the steps that give an arm's direction
_NEAR = 16  # the steps over which its sides are averaged
_FAR = 32  # the scale, in steps, on which a dead end counts against it
_LOOK_AHEAD = 3  # the junctions through which it is followed for all these
_LONG = 64  # the steps beyond which no line counts as longer than another
_ROUNDS = 3
_FAINT = 0.5  # dB that every pair is credited with, so that shape decides where sides do not
_STRAIGHT, _HAIRPIN = 0.7, -0.9  # cosines of turns


@dataclass(frozen=True)
class _Arms:
    """What lies along each arm."""

    heading: np.ndarray  # complex: columns and rows
    means: np.ndarray  # (3, arms): edge value, and left and right amplitude, times `weight`
    weight: np.ndarray
    reach: np.ndarray  # 0 for a dead end right here, to 1 for none

    def cosine(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        """Of the angle by which a line turns that comes in by one arm and leaves by the other."""
        product = self.heading[one] * self.heading[other].conj()
        return -product.real / np.maximum(np.abs(product), 1e-9)

    def fit(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        """How well pairs of arms continue each other; 0 where they must not be joined."""
        value, left, right = self.means / self.weight
        left, right = (
            20 * np.log10(side + 1e-3 * (left + right) + 1e-37) for side in (left, right)
        )
        contrast, dark = left - right, np.minimum(left, right)

        cosine = self.cosine(one, other)
        agreed = np.minimum(np.abs(contrast[one]), np.abs(contrast[other]))
        opposed = contrast[one] * contrast[other] > 0  # as one of the two is walked backwards
        shift = np.abs(dark[one] - dark[other])
        sides = _FAINT + ~opposed * agreed**2 / (agreed + shift + 1e-9)
        support = np.minimum(value[one], value[other]) ** 0.5
        allowed = cosine > np.where(opposed & (agreed > 2 * _FAINT), _STRAIGHT, _HAIRPIN)
        return allowed * sides * support * np.abs((1 + cosine) / 2) ** 1.5


def join(chains: Chains, shape: tuple[int, ...]) -> tuple[Chains, np.ndarray]:
    """The lines that the chains of a framed map make, and which are loops."""
    ends, steps = chains.ends, np.repeat(chains.counts - 1, 2)
    cols, rows = chains.pixels[ends, :2].astype(np.int64).T
    others = _others(rows * shape[1] + cols)
    at_border = (np.minimum(cols, rows) == 1) | (rows == shape[0] - 2) | (cols == shape[1] - 2)
    arms = _looking_ahead(_own_arms(chains, steps, at_border), steps, others)
    partners, bridges, crossed = _pair(arms, others, steps, chains.pixels[ends, DEGREE], at_border)

    # A bridge is no line of its own, nor the tip of one.
    is_tip = (partners < 0) & (bridges[np.arange(len(ends)) ^ 1] < 0)
    dropped = crossed & (is_tip[::2] | is_tip[1::2])
    partners[dropped.repeat(2) | dropped[partners >> 1]] = -1
    entries, heads = follow(partners)
    entries, heads = entries[~dropped[entries >> 1]], heads[~dropped[entries >> 1]]
    loops = partners[entries[heads]] >= 0

    # Each chain is followed by the bridge to the next, if there is one.
    runs = np.column_stack([entries, bridges[entries ^ 1]]).ravel()
    heads = np.column_stack([heads, np.zeros_like(heads)]).ravel()[runs >= 0]
    runs = runs[runs >= 0]
    backwards = runs % 2 == 1
    firsts = ends[runs] + ~heads * np.where(backwards, -1, 1)  # a junction is listed only once
    return chains.rearranged(firsts, ends[runs ^ 1], backwards, heads), loops


def is_spur(lines: Chains) -> np.ndarray:
    """Which whole lines are short, and lead from a junction to nowhere."""
    one, other = lines.pixels[lines.ends, DEGREE].reshape(-1, 2).T
    return (lines.counts <= _SPUR + 1) & (np.minimum(one, other) == 1) & (one + other > 3)


def _others(places: np.ndarray) -> np.ndarray:
    """For each arm, the up to three others (arms, 3) that leave its pixel, then -1."""
    order = np.argsort(places, kind="stable")
    _, firsts, counts = np.unique(places[order], return_index=True, return_counts=True)
    first, count = np.repeat(firsts, counts)[:, None], np.repeat(counts, counts)[:, None]
    shift = np.arange(1, 4)
    others = np.empty((len(places), 3), np.int64)
    turned: np.ndarray = first + (np.arange(len(places))[:, None] - first + shift) % count
    others[order] = np.where(shift < count, order[turned], -1)
    return others


def _own_arms(chains: Chains, steps: np.ndarray, at_border: np.ndarray) -> _Arms:
    """The arms as far as their own chains go. One that leaves the map is no dead end."""
    ends, onward = chains.ends, np.tile([1, -1], len(chains))
    offset = chains.pixels[ends + onward * np.minimum(steps, _HEADING)] - chains.pixels[ends]
    near = chains.rearranged(ends, ends + onward * np.minimum(steps, _NEAR), onward < 0)
    means = np.add.reduceat(near.pixels, near.starts[:-1]).T[[VALUE, LEFT, RIGHT]] / near.counts
    weight = np.minimum(steps / _NEAR, 1)
    reach = np.where(at_border[np.arange(len(ends)) ^ 1], 1, 1 - np.exp(-steps / _FAR))
    return _Arms(offset[:, COL] + 1j * offset[:, ROW], means * weight, weight, reach)


def _looking_ahead(own: _Arms, steps: np.ndarray, others: np.ndarray) -> _Arms:
    """The arms, each carried on along its best continuation."""
    far = np.flatnonzero(others[:, 0] >= 0)
    onward, arm, arms = others[far], far ^ 1, own
    for _ in range(_LOOK_AHEAD):
        fit = arms.fit(far[:, None], onward) * arms.reach[onward] * (onward >= 0)
        best, goes_on = onward[np.arange(len(far)), fit.argmax(axis=1)], fit.any(axis=1)
        heading, means, weight, reach = (np.copy(each) for each in vars(own).values())
        heading[arm] += goes_on * np.maximum(1 - steps[arm] / _HEADING, 0) * arms.heading[best]
        means[:, arm] += goes_on * (1 - own.weight[arm]) * arms.means[:, best]
        weight[arm] += goes_on * (1 - own.weight[arm]) * arms.weight[best]
        reach[arm] += goes_on * (1 - own.reach[arm]) * arms.reach[best]
        arms = _Arms(heading, means, weight, reach)
    return arms


def _pair(
    arms: _Arms, others: np.ndarray, steps: np.ndarray, degree: np.ndarray, at_border: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each arm's partner and the bridge that leads to it, or -1; and the chains used as bridges.

    A bridge is a short chain between two junctions, which lines that cross there share.
    """
    every = np.arange(len(others))
    one, slot = np.nonzero(others > every[:, None])
    direct = np.column_stack([one, others[one, slot], np.full(len(one), -1)])
    short = 2 * np.flatnonzero((steps[::2] <= _BRIDGE) & (degree[::2] > 2) & (degree[1::2] > 2))
    triples = others[short, :, None], others[short + 1, None, :], short[:, None, None]
    bridged = np.stack(np.broadcast_arrays(*triples), axis=-1).reshape(-1, 3)
    bridged = bridged[(bridged >= 0).all(axis=1) & (bridged[:, 0] != bridged[:, 1])]
    bridged = bridged[(bridged[:, :2] >> 1 != bridged[:, 2:] >> 1).all(axis=1)]
    bridged = bridged[arms.cosine(bridged[:, 0], bridged[:, 1]) > _STRAIGHT]

    pairs = np.concatenate([direct, bridged])
    fits = arms.fit(pairs[:, 0], pairs[:, 1])
    fits[(pairs[:, 0] ^ 1 == pairs[:, 1]) & (pairs[:, 2] < 0)] = np.inf  # a ring always closes
    order = np.argsort(-fits * arms.reach[pairs[:, :2]].prod(axis=1), kind="stable")
    order = order[: np.count_nonzero(fits)]
    partners, bridges = np.full((2, len(others)), -1)
    crossings = np.zeros(len(others) // 2, np.int64)
    _take_pairs(
        pairs[order],
        fits[order],
        steps,
        at_border,
        partners,
        bridges,
        crossings,
        np.zeros(len(others)),
    )
    return partners, bridges, crossings > 0


@kernel
def _take_pairs(
    pairs: np.ndarray,
    fits: np.ndarray,
    steps: np.ndarray,
    at_border: np.ndarray,
    partners: np.ndarray,
    bridges: np.ndarray,
    crossings: np.ndarray,
    taken_fits: np.ndarray,
) -> None:
    """Join each pair, the best first, whose arms are free.

    Where an edge parts and meets again, its two junctions may choose different branches, and so
    break it. In later rounds a long line therefore takes over from an arm that soon ends.
    """
    for later in range(_ROUNDS):
        for index in range(len(pairs)):
            one, other, bridge = pairs[index, 0], pairs[index, 1], pairs[index, 2]
            if crossings[one >> 1] or crossings[other >> 1]:
                continue
            if partners[one] >= 0 or partners[other] >= 0:
                free, held = (one, other) if partners[one] < 0 else (other, one)
                if not later or partners[free] >= 0:
                    continue
                rival = partners[held]
                claim = fits[index] * _length(free, steps, at_border, partners)
                if claim <= taken_fits[held] * _length(rival, steps, at_border, partners):
                    continue
                if bridges[rival] >= 0:
                    crossings[bridges[rival] >> 1] -= 1
                partners[rival] = bridges[rival] = bridges[held] = -1
            if bridge >= 0:
                bridges[one], bridges[other] = bridge, bridge ^ 1
                crossings[bridge >> 1] += 1
            partners[one], partners[other] = other, one
            taken_fits[one] = taken_fits[other] = fits[index]


@kernel
def _length(arm: int, steps: np.ndarray, at_border: np.ndarray, partners: np.ndarray) -> int:
    """The steps to the end of the line that leaves by an arm, up to _LONG."""
    length = 0
    while arm >= 0 and length < _LONG:
        length += _LONG if at_border[arm ^ 1] else steps[arm]
        arm = partners[arm ^ 1]
    return length if length < _LONG else _LONG
