"""A scene divided into regions, in the form in which it passes to the writers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sar_edges.compiled import kernel

NOT_VALID = 0
LEFT_OUT = -1  # valid ground on the other side of `--below` or `--above`


@dataclass(frozen=True)
class Runs:
    """An image of labels, as runs of one label along each row. It takes little memory."""

    rows: np.ndarray  # int64 (height + 1,): the index of each row's first run
    stops: np.ndarray  # int32: the column after each run
    labels: np.ndarray  # int32

    @classmethod
    def of(cls, image: np.ndarray) -> "Runs":
        return cls(*_encode(np.ascontiguousarray(image, np.int32)))

    @classmethod
    def stacked(cls, parts: Sequence["Runs"]) -> "Runs":
        """The parts, one below the other."""
        counts = np.concatenate([np.diff(part.rows) for part in parts])
        return cls(
            np.r_[0, np.cumsum(counts)],
            np.concatenate([part.stops for part in parts]),
            np.concatenate([part.labels for part in parts]),
        )

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows) - 1, int(self.stops[-1])

    def image(self, top: int = 0, bottom: int | None = None) -> np.ndarray:
        """Some rows of the labels, or all."""
        rows = self.rows[top : None if bottom is None else bottom + 1]
        lengths = np.diff(self.stops[rows[0] : rows[-1]], prepend=0)
        lengths[rows[1:-1] - rows[0]] += self.shape[1]
        return np.repeat(self.labels[rows[0] : rows[-1]], lengths).reshape(-1, self.shape[1])

    def relabelled(self, labels: np.ndarray) -> "Runs":
        """The same runs with new labels. Neighbours that are now alike become one."""
        last = np.ones(len(labels), bool)
        np.not_equal(labels[:-1], labels[1:], out=last[:-1])
        last[self.rows[1:] - 1] = True
        kept = np.flatnonzero(last)
        return Runs(np.searchsorted(kept, self.rows), self.stops[kept], labels[kept])


@dataclass(frozen=True)
class Partition:
    """Regions numbered from 1 in the order of their first pixels. Row `i` describes `i + 1`."""

    runs: Runs
    area: np.ndarray  # square metres; NaN if the size of a pixel is unknown
    pixels: np.ndarray
    db: np.ndarray  # (regions, channels): the mean intensity; NaN where a channel has none
    strength: np.ndarray  # the mean along the boundary with other valid ground, or 0
    # Every region's pixels and first channel's dB before `--below` or `--above` chose among them.
    levels: tuple[np.ndarray, np.ndarray]

    def __len__(self) -> int:
        return len(self.pixels)


@kernel
def components(count: int, pairs: np.ndarray) -> np.ndarray:
    """Number the groups into which pairs (N, 2) join `count` things, in order of first member."""
    group = np.empty(count, np.int32)
    for index in range(count):
        group[index] = index
    for index in range(len(pairs)):
        one, other = pairs[index, 0], pairs[index, 1]
        while group[one] != one:
            group[one] = group[group[one]]
            one = group[one]
        while group[other] != other:
            group[other] = group[group[other]]
            other = group[other]
        group[max(one, other)] = min(one, other)
    found = 0
    for index in range(count):  # each points to an earlier one, which is numbered by now
        if group[index] == index:
            group[index] = found
            found += 1
        else:
            group[index] = group[group[index]]
    return group


@kernel
def _encode(image: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    height, width = image.shape
    count = height
    for y in range(height):
        for x in range(1, width):
            count += image[y, x] != image[y, x - 1]
    rows = np.empty(height + 1, np.int64)
    stops, labels = np.empty(count, np.int32), np.empty(count, np.int32)
    rows[0] = run = 0
    for y in range(height):
        for x in range(1, width):  # without a branch, which would often be mispredicted
            stops[run], labels[run] = x, image[y, x - 1]
            run += image[y, x] != image[y, x - 1]
        stops[run], labels[run] = width, image[y, width - 1]
        rows[y + 1] = run = run + 1
    return rows, stops, labels
