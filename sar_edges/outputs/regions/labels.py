"""A GeoTIFF of the regions' labels."""

import numpy as np

from sar_edges.outputs.cog import Cog, PixelFormat
from sar_edges.outputs.destination import Destination
from sar_edges.outputs.map_grid import MapGrid, is_north_up
from sar_edges.outputs.raster import scene_raster
from sar_edges.outputs.regions.resampling import BAND_ROWS, resampled
from sar_edges.partition import NOT_VALID, Partition

LABELS = PixelFormat("regions", "int32", NOT_VALID, np.maximum)


class LabelRaster:
    """On the scene's own grid, or north-up if a CRS is asked for."""

    def __init__(self, destination: Destination) -> None:
        self._destination, self._grid = destination, None
        scene, crs = destination.scene, destination.options.crs
        if crs and not is_north_up(scene, crs):
            self._grid = grid = MapGrid(scene, crs)
            self._cog = Cog(destination, LABELS, grid.shape, grid.crs, grid.transform)
        else:
            self._cog = scene_raster(destination, LABELS)

    def write(self, partition: Partition) -> None:
        location, workers = self._destination.scene.geolocation, self._destination.workers
        runs = partition.runs
        if self._grid and location:
            bands = resampled(runs, self._grid, location.follows_terrain, workers)
        else:
            bands = (runs.image(top, top + BAND_ROWS) for top in range(0, runs.shape[0], BAND_ROWS))
        for band in bands:
            self._cog.add(np.maximum(band, NOT_VALID, out=band))
        self._cog.finish()
