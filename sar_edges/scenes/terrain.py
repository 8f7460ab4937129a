"""Heights above the ellipsoid, from a DEM and the geoid that it stands on."""

import os
from contextlib import ExitStack
from functools import lru_cache

import numpy as np

from sar_edges.errors import InputError, UsageError
from sar_edges.scenes.earth import LONLAT, reproject, unwrap
from sar_edges.scenes.geolocation import Grid, lattice
from sar_edges.scenes.paths import is_remote
from sar_edges.scenes.rasters import crs_text, open_dataset, raster_bands, source_files
from sar_edges.scenes.scene import Scene, whole
from sar_edges.window import Window

_TILE = 256
_FEET = {"ft": 0.3048, "foot": 0.3048, "feet": 0.3048, "us survey foot": 1200 / 3937}
_PLAUSIBLE = (-1000, 10000)  # metres; other values are undeclared fill


class Surface:
    """A raster of heights in metres, interpolated between pixel centres, a few tiles at a time."""

    def __init__(self, path: str, resources: ExitStack) -> None:
        if not is_remote(path) and not os.path.exists(path):
            raise UsageError(f"{path} does not exist")
        dataset = open_dataset(path, resources)
        if not (dataset.count and dataset.crs) or dataset.transform.is_degenerate:
            raise InputError(f"{path} is not a raster of heights with a CRS and a transform")
        self.path, self.files = path, source_files(dataset)
        self._band = raster_bands(dataset)[0]
        self._crs, self._inverse = crs_text(dataset.crs), ~dataset.transform
        self._middle = sum(dataset.bounds[::2]) / 2 if dataset.crs.is_geographic else None
        self._tile = lru_cache(128)(self._read_tile)

    def _position(self, lon: np.ndarray, lat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, y = reproject(LONLAT, self._crs, lon, lat)
        x = x if self._middle is None else unwrap(x, self._middle)
        a, b, c, d, e, f = self._inverse[:6]
        return d * x + e * y + f, a * x + b * y + c

    def covers(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        """Whether places lie within the raster's extent."""
        (rows, cols), (height, width) = self._position(lon, lat), self._band.shape
        return (rows >= 0) & (rows <= height) & (cols >= 0) & (cols <= width)

    def heights(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        """Heights, NaN in voids. Beyond the raster, those at its edge."""
        rows, cols = (
            np.clip(np.nan_to_num(axis) - 0.5, 0, size - 1)
            for axis, size in zip(self._position(lon, lat), self._band.shape, strict=True)
        )
        tiles = (rows // _TILE + 1j * (cols // _TILE)).ravel()
        order = np.argsort(tiles)
        heights = np.empty(rows.shape)
        for group in (
            np.split(order, np.flatnonzero(np.diff(tiles[order])) + 1) if rows.size else ()
        ):
            tile = self._tile(int(tiles[group[0]].real) * _TILE, int(tiles[group[0]].imag) * _TILE)
            heights[group] = tile(rows[group], cols[group])[:, 0]
        return heights

    def _read_tile(self, row: int, col: int) -> Grid:
        window = Window(col, row, _TILE + 1, _TILE + 1).intersection(whole(self._band.shape))
        assert window is not None
        values, valid = self._band.values(window)
        metres = values.astype(np.float32) * _FEET.get(self._band.unit.lower(), 1)
        metres[~(valid & (metres > _PLAUSIBLE[0]) & (metres < _PLAUSIBLE[1]))] = np.nan
        metres = np.pad(metres, [(0, _TILE + 1 - size) for size in window.shape], "edge")
        knots = np.arange(_TILE + 1)
        return Grid(row + knots, col + knots, metres[..., None].astype(float))


def check_coverage(scene: Scene, dem: str) -> None:
    """Refuse a DEM that misses the selection, and say so where it covers only a part."""
    assert scene.geolocation is not None
    places = scene.geolocation.lonlat(*(axis.ravel() for axis in lattice(scene.window, 32)))
    with ExitStack() as resources:
        surface = Surface(dem, resources)
        share = np.mean(surface.covers(*places) & np.isfinite(surface.heights(*places)))
    if not share:
        covered = " ".join(map(str, scene.geolocation.describe(scene.window)["bounds"]))
        raise InputError(f"{dem} has no heights for {scene.name}, which covers {covered}")
    if share < 1:
        scene.summary += f" ({1 - share:.1%} is off the DEM and takes the annotation's heights)"
