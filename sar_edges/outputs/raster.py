"""GeoTIFFs of edges and of strength, on the scene's own grid."""

import numpy as np

from sar_edges.errors import UsageError
from sar_edges.outputs.cog import Band, Cog
from sar_edges.outputs.colours import edge_colours
from sar_edges.outputs.writer import Encoder, Job
from sar_edges.strip import INVALID, NO_EDGE, STRONGEST, Strip


def _stronger(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The stronger edge. Adding 1 wraps INVALID round to 0, so it stays only if both are."""
    return np.maximum(one + np.uint8(1), other + np.uint8(1)) - np.uint8(1)


_COLOURS = {NO_EDGE: (0, 0, 0, 255), INVALID: (0, 0, 0, 0)} | {
    value: (*colour, 255)
    for value, colour in enumerate(edge_colours(np.linspace(0, 1, STRONGEST)).tolist(), 1)
}
EDGES = Band("edges", "uint8", INVALID, _stronger, _COLOURS)
STRENGTH = Band("edge strength", "float32", np.nan, np.fmax)


def create(job: Job) -> Encoder:
    """The encoder of edges; with a CRS, one that makes them north-up unless they are."""
    if job.options.crs:
        from sar_edges.outputs.north_up import NorthUpRaster, is_north_up

        if not is_north_up(job.scene, job.options.crs):
            return NorthUpRaster(job)
    return EdgeRaster(job)


class EdgeRaster:
    """Strips' edges, as they are."""

    band = EDGES

    def __init__(self, job: Job) -> None:
        location, window = job.scene.geolocation, job.scene.window
        placement = (location.transform(window) or location.gcps(window)) if location else ()
        self._cog = Cog(job, self.band, window.shape, location.crs if location else None, placement)

    def add(self, strip: Strip) -> None:
        self._cog.add(strip.edges)

    def finish(self) -> None:
        self._cog.finish()


class StrengthRaster(EdgeRaster):
    """Strips' unthinned strength, NaN where the input was not valid."""

    band = STRENGTH

    def add(self, strip: Strip) -> None:
        if strip.strength is None:
            raise UsageError("a strength raster needs strips that hold their strength")
        self._cog.add(np.where(strip.valid, strip.strength, np.float32(np.nan)))
