"""Writing a scene's regions to files, whose extensions pick their kinds."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from sar_edges.outputs.backdrop import Backdrop
from sar_edges.outputs.destination import Destination
from sar_edges.outputs.writer import output_kind
from sar_edges.partition import Partition


class RegionFile(Protocol):
    """One kind of file. It raises OSError if the disk fails."""

    def write(self, partition: Partition) -> None: ...


class RegionFiles:
    """Opened before the work starts, so that what cannot be written is refused at once."""

    def __init__(self, destinations: Sequence[Destination]) -> None:
        self._backdrops: list[Backdrop] = []
        self._files = []
        for destination in destinations:
            with destination.reporting():
                self._files.append((destination, self._open(destination)))
        self.needs_amplitude = bool(self._backdrops)

    def add_backdrop(self, amplitude: np.ndarray, valid: np.ndarray) -> None:
        """Give the pictures the scene's next rows."""
        for backdrop in self._backdrops:
            backdrop.amplitude.add(amplitude)
            backdrop.valid.add(valid)

    def write(self, partition: Partition) -> None:
        for destination, file in self._files:
            with destination.reporting():
                file.write(partition)

    def _open(self, destination: Destination) -> RegionFile:
        kind = output_kind(destination.path, destination.options)
        if kind == "raster":
            from sar_edges.outputs.regions.labels import LabelRaster

            return LabelRaster(destination)
        if kind == "picture":
            from sar_edges.outputs.regions.picture import RegionPicture

            picture = RegionPicture(destination)
            self._backdrops.append(picture.backdrop)
            return picture
        from sar_edges.outputs.regions.polygons import PolygonFile

        return PolygonFile(destination)
