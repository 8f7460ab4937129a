"""Joining chains into lines that run on through junctions.

An arm is a chain as seen from one of its ends: arm `2 * i` leaves by the first pixel of chain `i`,
and arm `2 * i + 1` by its last. Two arms make a good line if it turns little, has a high contrast
of one sign, keeps the same ground on its dark side, and goes on for a long way in both directions.
"""

import numpy as np

from sar_edges.compiled import kernel
from sar_edges.outputs.chains import COL, DEGREE, LEFT, RIGHT, ROW, VALUE, Chains, follow

_SPUR, _SCRAP = 8, 4  # steps
_BRIDGE = 6  # thinning splits a crossing into two junctions, up to this many steps apart
_HEADING = 8  # the steps that give an arm's direction
_NEAR = 16  # the steps over which its sides are averaged
_FAR = 32  # the scale, in steps, on which a dead end counts against it
_LOOK_AHEAD = 3  # the junctions through which it is followed for all these
_LONG = 64  # the steps beyond which no line counts as longer than another
_ROUNDS = 3
_FAINT = 0.5  # dB that every pair is credited with, so that shape decides where sides do not
_STRAIGHT, _HAIRPIN = 0.7, -0.9  # cosines of turns


# What lies along an arm. Its edge value and its two amplitudes are means times the weight, and its
# reach goes from 0 for a dead end right here to 1 for none.
_DX, _DY, _VALUE, _LEFT, _RIGHT, _WEIGHT, _REACH = range(_FIELDS := 7)


class _Arms:
    """The arms of a map, given as a table with the columns above."""

    def __init__(self, table: np.ndarray) -> None:
        self.table = table
        dx, dy, value, left, right, weight, _ = np.ascontiguousarray(table.T)
        length = np.sqrt(dx * dx + dy * dy) + 1e-6
        self._dx, self._dy, self._support = dx / length, dy / length, np.sqrt(value / weight)
        floor = 1e-3 * (left + right) + 1e-37
        left, right = (20 * np.log10((side + floor) / weight) for side in (left, right))
        self._contrast, self._dark = left - right, np.minimum(left, right)

    def cosine(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        """Of the angle by which a line turns that comes in by one arm and leaves by the other."""
        return -(self._dx[one] * self._dx[other] + self._dy[one] * self._dy[other])

    def fit(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        """How well pairs of arms continue each other; 0 where they must not be joined."""
        incoming, outgoing = -self._contrast[one], self._contrast[other]
        contrast, agree = np.minimum(abs(incoming), abs(outgoing)), incoming * outgoing >= 0
        shift = abs(self._dark[one] - self._dark[other])
        sides = _FAINT + agree * contrast**2 / (contrast + shift + 1e-9)
        cosine = self.cosine(one, other)
        allowed = (cosine > _STRAIGHT) | ((cosine > _HAIRPIN) & (agree | (contrast < 2 * _FAINT)))
        straightness = allowed * (1 + cosine) / 2
        support = np.minimum(self._support[one], self._support[other])
        return sides * support * straightness * np.sqrt(straightness)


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
    """Which whole lines are short dead ends at a junction, or scraps between two junctions."""
    one, other = lines.pixels[lines.ends, DEGREE].reshape(-1, 2).T
    longest = np.where(np.minimum(one, other) == 1, _SPUR, _SCRAP)
    return (lines.counts - 1 <= longest) & (np.maximum(one, other) > 2)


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
    table = np.zeros((len(steps), _FIELDS), np.float32)
    _describe(chains.pixels, chains.ends, steps, table)
    table[at_border[np.arange(len(steps)) ^ 1], _REACH] = 1
    return _Arms(table)


def _looking_ahead(own: _Arms, steps: np.ndarray, others: np.ndarray) -> _Arms:
    """The arms, each carried on along its best continuation."""
    far, slot = np.nonzero(others >= 0)
    onward, arms = others[far, slot], own
    # How much of each column comes from beyond an arm's own chain
    shares = np.repeat(1 - own.table[:, _WEIGHT, None], _FIELDS, axis=1)
    shares[:, :2] = np.maximum(1 - steps / _HEADING, 0)[:, None]
    shares[:, _REACH] = 1 - own.table[:, _REACH]
    for _ in range(_LOOK_AHEAD):
        fits = np.zeros(others.shape, np.float32)
        fits[far ^ 1, slot] = arms.fit(far, onward) * arms.table[onward, _REACH]
        every, best = np.arange(len(others)), fits.argmax(axis=1)
        beyond = arms.table.take(others[every ^ 1, best], axis=0)
        arms = _Arms(own.table + beyond * shares * (fits[every, best, None] > 0))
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
    reach = arms.table[pairs[:, 0], _REACH] * arms.table[pairs[:, 1], _REACH]
    order = np.argsort(-fits * reach, kind="stable")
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
def _describe(pixels: np.ndarray, ends: np.ndarray, steps: np.ndarray, table: np.ndarray) -> None:
    for arm in range(len(ends)):
        start, backwards = ends[arm], arm & 1
        onward, near = 1 - 2 * backwards, steps[arm] if steps[arm] < _NEAR else _NEAR
        ahead = start + onward * (near if near < _HEADING else _HEADING)
        table[arm, _DX] = pixels[ahead, COL] - pixels[start, COL]
        table[arm, _DY] = pixels[ahead, ROW] - pixels[start, ROW]
        value = left = right = 0.0
        for step in range(1, near + 1):
            at = start + onward * step
            value += pixels[at, VALUE]
            left, right = left + pixels[at, LEFT + backwards], right + pixels[at, RIGHT - backwards]
        table[arm, _VALUE], table[arm, _WEIGHT] = value / _NEAR, near / _NEAR
        table[arm, _LEFT], table[arm, _RIGHT] = left / _NEAR, right / _NEAR
        table[arm, _REACH] = 1 - np.exp(-steps[arm] / _FAR)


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
