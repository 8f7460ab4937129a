"""Joining an SLC's bursts by azimuth time, and its sub-swaths by range time."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from sar_edges.errors import InputError
from sar_edges.scenes.scene import Pixels, blank, check_size
from sar_edges.scenes.sentinel1.annotation import Annotation
from sar_edges.scenes.sentinel1.seams import FADE, SeamStep, level
from sar_edges.window import Window

ReadInto = Callable[[Window, np.ndarray, np.ndarray], None]  # an image's samples and validity
_MEASURED_COLUMNS = 128  # of the overlap, where both sub-swaths image the same ground
_REACH = 2  # blocks of rows on each side; few will do, since the ground cancels
_NO_LINE = -2  # never one less than a line, so that a run of lines ends there


@dataclass(frozen=True)
class Swath:
    """Where an image lies on the scene's grid, and which of its lines fills each row."""

    annotation: Annotation
    extent: Window
    origin: float  # the row of the annotation's start time
    lines: np.ndarray  # for each row of the extent; negative for none
    valid: np.ndarray  # (rows, 2): each row's first valid sample, and one past its last

    @property
    def valid_columns(self) -> tuple[int, int]:
        """The columns of the grid that are valid in most rows."""
        spans = self.valid[self.valid[:, 1] > self.valid[:, 0]]
        first, stop = np.median(spans, axis=0) if len(spans) else (0, self.extent.width)
        return self.extent.col + int(first), self.extent.col + int(stop)

    def paste(
        self, stored: ReadInto, window: Window, amplitude: np.ndarray, valid: np.ndarray
    ) -> None:
        """Copy the valid pixels of a window into arrays of zeros."""
        part = window.intersection(self.extent)
        if part is None:
            return
        col, row, width, height = part.within(self.extent)
        lines = self.lines[row : row + height]
        cuts = [0, *(np.flatnonzero(np.diff(lines) != 1) + 1).tolist(), height]
        for top, stop in pairwise(cuts):
            if lines[top] < 0:
                continue
            piece = Window(part.col, part.row + top, width, stop - top).within(window).slices
            source = Window(col, int(lines[top]), width, stop - top)
            stored(source, amplitude[piece], valid[piece])
            spans = (self.valid[row + top : row + stop] - col).clip(0)
            changes = [0, *(np.flatnonzero(np.diff(spans, axis=0).any(axis=1)) + 1), len(spans)]
            for start, end in pairwise(changes):
                for array in (amplitude[piece], valid[piece]):
                    array[start:end, : spans[start, 0]] = array[start:end, spans[start, 1] :] = 0

    def read(self, stored: ReadInto, window: Window) -> Pixels:
        pixels = blank(window)
        self.paste(stored, window, *pixels)
        return pixels


def lay_out(annotations: Sequence[Annotation], bursts: Sequence[int]) -> list[Swath]:
    """Put sub-swaths on the least grid that holds the chosen bursts (from 1; none for all)."""
    first = annotations[0]
    for each in annotations:
        ratios = each.line_interval / first.line_interval, each.sampling_rate / first.sampling_rate
        if not np.allclose(ratios, 1, rtol=1e-5):
            raise InputError(f"{each.name} is sampled unlike {first.name}; choose one with --swath")
    chosen = [
        [i for i in range(len(each.bursts)) if not bursts or i + 1 in bursts]
        for each in annotations
    ]
    starts = [(each.start - first.start).total_seconds() for each in annotations]
    top = min(
        start + (each.bursts[indices[0]].time if indices else 0)
        for start, each, indices in zip(starts, annotations, chosen, strict=True)
    )
    near = min(each.range_time for each in annotations)
    swaths = []
    for start, each, indices in zip(starts, annotations, chosen, strict=True):
        origin = (start - top) / each.line_interval
        col = round((each.range_time - near) * each.sampling_rate)
        row, lines, valid = _deburst(each, indices, origin)
        swaths.append(
            Swath(each, Window(col, row, each.shape[1], len(lines)), origin, lines, valid)
        )
    return swaths


def _deburst(
    annotation: Annotation, indices: list[int], origin: float
) -> tuple[int, np.ndarray, np.ndarray]:
    """The first row, and for each row from there its line and valid samples."""
    if not indices:  # stripmap and GRD
        height, width = annotation.shape
        return round(origin), np.arange(height), np.tile([0, width], (height, 1))
    bursts = [annotation.bursts[index] for index in indices]
    size = len(bursts[0].first_valid)
    rows = [round(origin + burst.time / annotation.line_interval) for burst in bursts]
    height = rows[-1] - rows[0] + size
    check_size(annotation.name, (height, annotation.shape[1]))
    lines, valid = np.full(height, _NO_LINE), np.zeros((height, 2), int)
    filled = 0  # the row after the last valid one so far
    for index, burst, row in zip(indices, bursts, np.subtract(rows, rows[0]), strict=True):
        good = np.flatnonzero(burst.stop_valid > burst.first_valid)
        if good.size:
            # Switch in the middle of the overlap: averaging would change the looks there.
            own = good[row + good >= (row + good[0] + filled) // 2]
            lines[row + own] = index * size + own
            valid[row + own] = np.column_stack([burst.first_valid, burst.stop_valid])[own]
            filled = row + good[-1] + 1
    return rows[0], lines, valid


def grid_shape(swaths: Sequence[Swath]) -> tuple[int, int]:
    """The rows and columns that hold all the sub-swaths."""
    extents = [swath.extent for swath in swaths]
    return max(e.row + e.height for e in extents), max(e.col + e.width for e in extents)


def overlaps(swaths: Sequence[Swath]) -> list[tuple[int, int]]:
    """For each seam, the first column valid on its right and one past the last on its left."""
    return [(right.valid_columns[0], left.valid_columns[1]) for left, right in pairwise(swaths)]


class Mosaic:
    """One polarisation of all the sub-swaths, as a channel."""

    def __init__(self, swaths: Sequence[Swath], stored: Sequence[ReadInto]) -> None:
        self.swaths, self.stored = swaths, stored
        self.height, width = grid_shape(swaths)
        self.overlaps = overlaps(swaths)
        self.cuts = [0, *(sum(overlap) // 2 for overlap in self.overlaps), width]
        self.steps = [self._step(seam) for seam in range(len(self.overlaps))]

    def of(self, stored: Sequence[ReadInto]) -> "Mosaic":
        """Other images of the same sub-swaths, joined and levelled just as these are."""
        other = copy(self)
        other.stored = stored
        return other

    def __call__(self, window: Window, phase: bool = False) -> Pixels:
        amplitude, valid = blank(window, phase)
        for index, (first, stop) in enumerate(pairwise(self.cuts)):
            if part := self._columns(window, first, stop):
                inside = part.within(window).slices
                self._paste(index, part, amplitude[inside], valid[inside])
        # Sub-swaths start and end at different times; there the overlap has only one of them.
        for seam, (first, stop) in enumerate(self.overlaps):
            cut = self.cuts[seam + 1]
            for index, span in ((seam + 1, (first, cut)), (seam, (cut, stop))):
                part = self._columns(window, *span)
                if part and not valid[inside := part.within(window).slices].all():
                    spare = blank(part, phase)
                    self._paste(index, part, *spare)
                    np.copyto(amplitude[inside], spare[0], where=~valid[inside])
                    valid[inside] |= spare[1]
        return amplitude, valid

    def _columns(self, window: Window, first: int, stop: int) -> Window | None:
        return window.intersection(Window(first, 0, stop - first, self.height))

    def _paste(self, index: int, window: Window, amplitude: np.ndarray, valid: np.ndarray) -> None:
        self.swaths[index].paste(self.stored[index], window, amplitude, valid)
        for seam, sign in ((index - 1, -1), (index, 1)):
            if 0 <= seam < len(self.steps) and (step := self.steps[seam]):
                first, stop = self.overlaps[seam]
                if near := self._columns(window, first - FADE, stop + FADE):
                    cols = np.arange(near.col, near.col + near.width)
                    distance = np.maximum(first - cols, cols - stop)
                    level(amplitude[near.within(window).slices], sign * step.along(near), distance)

    def _step(self, seam: int) -> SeamStep | None:
        first, stop = self.overlaps[seam]
        width = min(_MEASURED_COLUMNS, stop - first)

        def sides(row: int, height: int) -> tuple[np.ndarray, np.ndarray]:
            window = Window(self.cuts[seam + 1] - width // 2, row, width, height)
            left, right = (self.swaths[i].read(self.stored[i], window) for i in (seam, seam + 1))
            return left[0], right[0]

        return SeamStep(sides, self.height, _REACH) if width > 0 else None
