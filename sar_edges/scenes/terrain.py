"""Heights above the ellipsoid, from a DEM and the geoid that it stands on."""

import os
import weakref
from contextlib import ExitStack
from functools import lru_cache, partial
from threading import Lock

import numpy as np

from sar_edges.compiled import kernel
from sar_edges.errors import InputError, UsageError
from sar_edges.scenes.bands import Band
from sar_edges.scenes.earth import LONLAT, reproject, unwrap
from sar_edges.scenes.geolocation import lattice
from sar_edges.scenes.paths import is_remote
from sar_edges.scenes.rasters import Raster, crs_text
from sar_edges.scenes.scene import Scene, full_window
from sar_edges.window import Window

_TILE = 256
_FEET = {"ft": 0.3048, "foot": 0.3048, "feet": 0.3048, "us survey foot": 1200 / 3937}
_PLAUSIBLE = (-1000, 10000)  # metres; other values are undeclared fill


class HeightRaster:
    """A raster of heights in metres, interpolated between pixel centres, a few tiles at a time.

    Any thread may use it. Its file stays open for as long as it lives, as results outlive scenes.
    """

    def __init__(self, path: str) -> None:
        if not is_remote(path) and not os.path.exists(path):
            raise UsageError(f"{path} does not exist")
        resources = ExitStack()
        weakref.finalize(self, resources.close)
        raster = Raster(path, resources)
        dataset = raster.dataset
        if not (dataset.count and dataset.crs) or dataset.transform.is_degenerate:
            raise InputError(f"{path} is not a raster of heights with a CRS and a transform")
        self.path, self.files = path, raster.files()
        self._band = raster.bands()[0]
        self._crs, self._inverse = crs_text(dataset.crs), ~dataset.transform
        self._middle = sum(dataset.bounds[::2]) / 2 if dataset.crs.is_geographic else None
        self._tile, self._reading = lru_cache(256)(partial(_read_tile, self._band)), Lock()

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
        heights = np.empty(rows.shape)
        across = self._band.shape[1] // _TILE + 1
        tiles = rows.astype(np.int64) // _TILE * across + cols.astype(np.int64) // _TILE
        order = np.argsort(tiles, kind="stable")
        for group in (
            np.split(order, np.flatnonzero(np.diff(tiles[order])) + 1) if len(rows) else ()
        ):
            with self._reading:
                tile = self._tile(*divmod(int(tiles[group[0]]), across))
            _interpolate(tile, rows, cols, group, heights)
        return heights


def _read_tile(band: Band, down: int, across: int) -> np.ndarray:
    window = Window(across * _TILE, down * _TILE, _TILE + 1, _TILE + 1)
    window = window.intersection(full_window(band.shape)) or window
    values, valid = band.values(window)
    metres = values.astype(np.float32) * _FEET.get(band.unit.lower(), 1)
    metres[~(valid & (metres > _PLAUSIBLE[0]) & (metres < _PLAUSIBLE[1]))] = np.nan
    return np.pad(metres, [(0, _TILE + 1 - size) for size in window.shape], "edge")


@kernel
def _interpolate(
    tile: np.ndarray, rows: np.ndarray, cols: np.ndarray, points: np.ndarray, heights: np.ndarray
) -> None:
    """Fill in the heights of some points, which all lie in one tile."""
    for index in range(len(points)):
        at = points[index]
        row, col = int(rows[at]), int(cols[at])
        v, u, i, j = rows[at] - row, cols[at] - col, row % _TILE, col % _TILE
        top = tile[i, j] * (1 - u) + tile[i, j + 1] * u
        bottom = tile[i + 1, j] * (1 - u) + tile[i + 1, j + 1] * u
        heights[at] = top * (1 - v) + bottom * v


def check_coverage(scene: Scene, dem: str) -> None:
    """Refuse a DEM that misses the selection, and say so where it covers only a part."""
    assert scene.geolocation is not None
    places = scene.geolocation.lonlat(*(axis.ravel() for axis in lattice(scene.window, 32)))
    surface = HeightRaster(dem)
    share = np.mean(surface.covers(*places) & np.isfinite(surface.heights(*places)))
    if not share:
        covered = " ".join(map(str, scene.geolocation.describe(scene.window)["bounds"]))
        raise InputError(f"{dem} has no heights for {scene.name}, which covers {covered}")
    if share < 1:
        scene.summary += f" ({1 - share:.1%} is off the DEM and takes the annotation's heights)"
