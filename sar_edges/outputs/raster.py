"""GeoTIFFs of edges and of strength, on the scene's own grid."""

import numpy as np

from sar_edges.errors import UsageError
from sar_edges.outputs.cog import Cog, PixelFormat
from sar_edges.outputs.colours import edge_colours
from sar_edges.outputs.destination import Destination
from sar_edges.outputs.edge_files import MapEncoder
from sar_edges.strip import INVALID, NO_EDGE, STRONGEST, Strip


def _stronger(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The stronger edge. Adding 1 wraps INVALID round to 0, so it stays only if both are."""
    return np.maximum(one + np.uint8(1), other + np.uint8(1)) - np.uint8(1)


_COLOURS = {NO_EDGE: (0, 0, 0, 255), INVALID: (0, 0, 0, 0)} | {
    value: (*colour, 255)
    for value, colour in enumerate(edge_colours(np.linspace(0, 1, STRONGEST)).tolist(), 1)
}
EDGES = PixelFormat("edges", "uint8", INVALID, _stronger, _COLOURS)
STRENGTH = PixelFormat("edge strength", "float32", np.nan, np.fmax)


def edge_raster(destination: Destination) -> MapEncoder:
    """The encoder of edges; with a CRS, one that makes them north-up unless they are."""
    if destination.options.crs:
        from sar_edges.outputs.map_grid import is_north_up
        from sar_edges.outputs.north_up import NorthUpRaster

        if not is_north_up(destination.scene, destination.options.crs):
            return NorthUpRaster(destination)
    return scene_raster(destination, EDGES)


def scene_raster(destination: Destination, pixel_format: PixelFormat) -> Cog:
    """A raster on the grid of the scene's window, with its transform or its control points."""
    location, window = destination.scene.geolocation, destination.scene.window
    placement = (location.transform(window) or location.gcps(window)) if location else ()
    crs = location.crs if location else None
    return Cog(destination, pixel_format, window.shape, crs, placement)


class StrengthRaster:
    """Strips' unthinned strength, NaN where the input was not valid."""

    needs_amplitude = False

    def __init__(self, destination: Destination) -> None:
        self.found: dict[str, int] = {}
        self._destination, self._cog = destination, scene_raster(destination, STRENGTH)

    def add(self, strip: Strip) -> None:
        if strip.strength is None:
            raise UsageError("a strength raster needs strips that hold their strength")
        with self._destination.reporting():
            self._cog.add(np.where(strip.valid, strip.strength, np.float32(np.nan)))

    def finish(self) -> None:
        with self._destination.reporting():
            self._cog.finish()
