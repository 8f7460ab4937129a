"""Which side of a line is the brighter, and by how much."""

import numpy as np

from sar_edges.compiled import kernel
from sar_edges.outputs.chains import LEFT, RIGHT, VALUE, Chains
from sar_edges.strip import STRONGEST

# A pixel's vote for a side grows up to a contrast of 3 dB, so that no bright target outvotes many.
_FULL_VOTE = (10**0.15 - 1) / (10**0.15 + 1)
_TURN = 8  # the votes that it takes to end a line; speckle alone rarely musters them
_STRETCH = 12  # the pixels whose intensity is averaged before it is turned into dB
_DARKEST = 1e-6  # of the other side's intensity, for a side that is clipped to zero


def cut_at_turns(lines: Chains) -> Chains:
    """The lines, cut where the brighter side changes. The parts share a pixel."""
    turns = _turns(lines)
    owners, firsts = np.unique(np.searchsorted(lines.starts, turns) - 1, return_index=True)
    if (is_loop := lines.closed[owners]).any():
        lines = lines.restarted(owners[is_loop], turns[firsts][is_loop])
        turns = _turns(lines)
    if not len(turns):
        return lines
    starts, lasts = lines.starts[:-1], lines.starts[1:] - 1
    return lines.rearranged(np.sort(np.append(starts, turns)), np.sort(np.append(lasts, turns)))


def measure(lines: Chains) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each line's mean strength, and the mean dB on its left and its right (NaN if not known)."""
    means = np.zeros((3, len(lines)))
    _average(lines.pixels, lines.starts, lines.closed, means)
    return (means[0] - 1) / (STRONGEST - 1), means[1], means[2]


def _turns(lines: Chains) -> np.ndarray:
    """The pixels at which polarity turns, none of them at the end of a line."""
    leads = np.empty(len(lines.pixels), np.float32)
    turns = np.zeros(len(lines.pixels), bool)
    _find_turns(lines.pixels, lines.starts, leads, turns)
    return np.flatnonzero(turns)


@kernel
def _find_turns(
    pixels: np.ndarray, starts: np.ndarray, leads: np.ndarray, turns: np.ndarray
) -> None:
    """Viterbi's algorithm for two states, which needs only the lead of one over the other."""
    for line in range(len(starts) - 1):
        lead = 0.0
        for at in range(starts[line], starts[line + 1]):
            left, right = pixels[at, LEFT], pixels[at, RIGHT]
            vote = (left - right) / (left + right) / _FULL_VOTE if left + right > 0 else 0.0
            lead = _TURN if lead > _TURN else -_TURN if lead < -_TURN else lead
            lead += 1 if vote > 1 else -1 if vote < -1 else vote
            leads[at] = lead
        sign = 1 if lead > 0 else -1
        for at in range(starts[line + 1] - 2, starts[line], -1):
            if sign * leads[at] < -_TURN:
                sign, turns[at] = -sign, True


@kernel
def _average(pixels: np.ndarray, starts: np.ndarray, closed: np.ndarray, means: np.ndarray) -> None:
    """Speckle would bias the mean of single pixels' dB, and one ship that of a whole coast's
    intensity. So intensity is averaged over short stretches, and their dB over the line."""
    for line in range(len(starts) - 1):
        first = starts[line]
        count = starts[line + 1] - first - closed[line]
        stretches, known = (count + _STRETCH - 1) // _STRETCH, 0
        for stretch in range(stretches):
            left, right, sampled = 0.0, 0.0, 0
            start, stop = stretch * count // stretches, (stretch + 1) * count // stretches
            for at in range(first + start, first + stop):
                means[0, line] += pixels[at, VALUE]
                one, other = np.float64(pixels[at, LEFT]), np.float64(pixels[at, RIGHT])
                left, right = left + one * one, right + other * other
                sampled += 1 if one + other > 0 else 0
            if sampled:
                means[1, line] += sampled * 10 * np.log10((left + _DARKEST * right) / sampled)
                means[2, line] += sampled * 10 * np.log10((right + _DARKEST * left) / sampled)
                known += sampled
        means[0, line] /= count
        means[1, line] /= known
        means[2, line] /= known
