"""Sharing one pass over a scene's strips, and one tracing of its lines, among its outputs.

Encoders are imported on use, as each needs libraries or kernels that the others do not.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from sar_edges.errors import UsageError
from sar_edges.outputs.destination import Destination
from sar_edges.strip import INVALID, Strip

if TYPE_CHECKING:
    from sar_edges.outputs.chains import Chains
    from sar_edges.outputs.features import FeatureWriter
    from sar_edges.outputs.picture import Picture

_Encoded = tuple[int, list[Any], Any]  # the lines' number, for each file of lines, and their pixels


class MapEncoder(Protocol):
    """Turns the rows of an edge map into a file. It raises OSError if the disk fails."""

    def add(self, rows: np.ndarray) -> None: ...

    def finish(self) -> None: ...


class EdgeFiles:
    """Rasters, pictures and files of lines, of one scene."""

    def __init__(self, destinations: Sequence[Destination], kinds: Sequence[str]) -> None:
        self._first = first = destinations[0]
        self._maps: list[tuple[Destination, MapEncoder]] = []
        self._layers: list[tuple[Destination, FeatureWriter]] = []
        self._pictures: list[Picture] = []
        for destination, kind in zip(destinations, kinds, strict=True):
            with destination.reporting():
                self._open(destination, kind)
        self.found = {"edge_pixels": 0}
        self._tracer = self._kept = None
        if first.options.drops_lines:
            from sar_edges.outputs.kept_pixels import KeptPixels

            self._kept = KeptPixels(first)
        if self._layers or self._kept:
            from sar_edges.outputs.lines import LineMaker
            from sar_edges.outputs.tracing import Tracer

            self.found["lines"] = 0
            self._maker = LineMaker(first.scene, first.options)
            self._tracer = Tracer(first.scene, first.workers, self._encode, self._store)
        self.needs_amplitude = bool(self._pictures or self._tracer)

    def add(self, strip: Strip) -> None:
        for picture in self._pictures:
            if strip.amplitude is None:
                raise UsageError("a picture needs strips that hold their amplitude")
            picture.backdrop.amplitude.add(strip.amplitude)
        with self._first.reporting():
            if self._tracer:
                self._tracer.add(self._maker.checked(strip))
            (self._kept.add if self._kept else self._add_to_maps)(strip.edges)

    def finish(self) -> None:
        with self._first.reporting():
            if self._tracer:
                self._tracer.finish()
            if self._kept:
                self._kept.replay(self._add_to_maps)
        files: list[tuple[Destination, MapEncoder | FeatureWriter]] = [*self._maps, *self._layers]
        for destination, encoder in files:
            with destination.reporting():
                encoder.finish()

    def _open(self, destination: Destination, kind: str) -> None:
        if kind == "raster":
            from sar_edges.outputs.raster import edge_raster

            self._maps.append((destination, edge_raster(destination)))
        elif kind == "picture":
            from sar_edges.outputs.picture import Picture

            self._pictures.append(Picture(destination))
            self._maps.append((destination, self._pictures[-1]))
        else:
            from sar_edges.outputs.features import open_features
            from sar_edges.outputs.lines import LINES

            self._layers.append((destination, open_features(destination, LINES)))

    def _add_to_maps(self, rows: np.ndarray) -> None:
        self.found["edge_pixels"] += int(np.count_nonzero(rows) - np.count_nonzero(rows == INVALID))
        for destination, encoder in self._maps:
            with destination.reporting():
                encoder.add(rows)

    def _encode(self, chains: Chains) -> _Encoded | None:
        if (lines := self._maker.make(chains)) is None:
            return None
        features = [self._maker.features(lines, layer.crs) for _, layer in self._layers]
        encoded = [layer.encode(f) for (_, layer), f in zip(self._layers, features, strict=True)]
        count = len(features[0] if features else lines.placed)
        return count, encoded, self._kept and self._kept.encode(lines.chains)

    def _store(self, batch: _Encoded) -> None:
        count, encoded, pixels = batch
        self.found["lines"] += count
        for (destination, layer), features in zip(self._layers, encoded, strict=True):
            with destination.reporting():
                layer.store(features)
        if self._kept:
            self._kept.store(pixels)
