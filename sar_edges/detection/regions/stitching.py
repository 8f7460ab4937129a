"""Joining the basins of all bands into one graph. They wait in a file until the model is done."""

from collections.abc import Sequence
from typing import IO, NamedTuple

import numpy as np

from sar_edges.detection.regions.basins import Basins, Rim
from sar_edges.detection.regions.graph import Graph
from sar_edges.partition import NOT_VALID, Runs


class _Spooled(NamedTuple):
    position: int
    shape: tuple[int, ...]
    dtype: np.dtype


class Stitcher:
    """Takes bands from top to bottom, and numbers their basins in one series."""

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool = spool
        self._offsets = [0]  # the number of basins before each band
        self._runs: list[list[_Spooled]] = []
        self._sums: list[_Spooled] = []
        self._pairs: list[_Spooled] = []
        self._borders: list[_Spooled] = []
        self._halves = [self._put(np.empty((0, 2), np.int32))]  # of the basins that a seam cuts
        self._above: Rim | None = None

    def add(self, band: Basins) -> None:
        offset, graph, runs = self._offsets[-1], band.graph, band.runs
        self._offsets.append(offset + len(graph) - 1)
        self._runs.append([self._put(array) for array in (runs.rows, runs.stops, runs.labels)])
        self._sums.append(self._put(graph.sums[1:] if self._sums else graph.sums))
        self._pairs.append(self._put(graph.pairs + offset))
        self._borders.append(self._put(graph.borders))
        first, last = (
            rim._replace(labels=np.where(rim.labels == NOT_VALID, NOT_VALID, rim.labels + offset))
            for rim in (band.first, band.last)
        )
        if self._above is not None:
            self._add_seam(self._above, first)
        self._above = last

    def graph(self) -> Graph:
        """The basins of the whole scene."""
        graph = Graph(self._get(self._sums), self._get(self._pairs), self._get(self._borders))
        graph.join(self._get(self._halves))
        return graph

    def runs(self, labels: np.ndarray) -> Runs:
        """The scene, given a label for each basin in the series."""
        parts = []
        for offset, end, arrays in zip(self._offsets, self._offsets[1:], self._runs, strict=False):
            band = Runs(*(self._get([array]) for array in arrays))
            own = np.insert(labels[offset + 1 : end + 1], 0, NOT_VALID)
            parts.append(band.relabelled(own[band.labels]))
        return Runs.stacked(parts)

    def _add_seam(self, above: Rim, below: Rim) -> None:
        across = np.column_stack([above.labels, below.labels])
        valid = (across != NOT_VALID).all(axis=1)
        strength = np.maximum(above.strength, below.strength)[valid]
        self._pairs.append(self._put(across[valid]))
        self._borders.append(self._put(np.column_stack([np.ones_like(strength), strength])))
        self._halves.append(self._put(across[above.drains | below.drains]))

    def _put(self, array: np.ndarray) -> _Spooled:
        spooled = _Spooled(self._spool.tell(), array.shape, array.dtype)
        self._spool.write(array.ravel().data)
        return spooled

    def _get(self, parts: Sequence[_Spooled]) -> np.ndarray:
        """The arrays, one after the other."""
        stops = np.cumsum([part.shape[0] for part in parts])
        whole = np.empty((stops[-1], *parts[0].shape[1:]), parts[0].dtype)
        for part, place in zip(parts, np.split(whole, stops[:-1]), strict=True):
            self._spool.seek(part.position)
            place.ravel()[:] = np.frombuffer(self._spool.read(place.nbytes), part.dtype)
        return whole
