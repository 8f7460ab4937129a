"""Where pixels lie on the ground.

Pixel coordinates are continuous and count from the corner of the scene's full grid, as in GDAL:
the centre of pixel (r, c) is at (r + 0.5, c + 0.5).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from affine import Affine
from numpy.typing import ArrayLike

from sar_edges.scenes.earth import LONLAT, reproject, to_cartesian, to_geodetic, unwrap, wrap
from sar_edges.window import Window

Locator = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, ...]]  # rows, cols -> x, y[, z]
_LATTICE = 21  # points on each axis, where control points are made from a locator


class ControlPoint(NamedTuple):
    """A ground control point; the fields are those of rasterio's `GroundControlPoint`."""

    row: float
    col: float
    x: float
    y: float
    z: float = 0.0


@dataclass(frozen=True)
class Geolocation:
    """A mapping from pixels to a CRS, with the transform or GCPs that stand for it in a file."""

    crs: str | None  # None for a transform without a CRS
    locate: Locator
    method: str
    affine: Affine | None = None
    points: tuple[ControlPoint, ...] = ()

    @classmethod
    def from_transform(cls, crs: str | None, transform: Affine) -> "Geolocation":
        a, b, c, d, e, f = transform[:6]

        def locate(rows: np.ndarray, cols: np.ndarray) -> tuple[np.ndarray, ...]:
            return a * cols + b * rows + c, d * cols + e * rows + f

        return cls(crs, locate, "transform", transform)

    def xy(self, rows: ArrayLike, cols: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Coordinates in `crs`. Longitudes run on past ±180 rather than jump within a scene."""
        rows, cols = np.broadcast_arrays(np.asarray(rows, float), np.asarray(cols, float))
        x, y, *_ = self.locate(rows.ravel(), cols.ravel())
        return x.reshape(rows.shape), y.reshape(rows.shape)

    def lonlat(self, rows: ArrayLike, cols: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """WGS 84 longitude in -180..180, and latitude. Needs a `crs`."""
        lon, lat = reproject(self.crs, LONLAT, *self.xy(rows, cols))
        return wrap(lon), lat

    def transform(self, window: Window) -> Affine | None:
        """The transform of a raster that covers the window, or None if it needs GCPs."""
        return self.affine and self.affine @ Affine.translation(window.col, window.row)

    def gcps(self, window: Window) -> list[ControlPoint]:
        """The GCPs of a raster that covers the window; none if it has a transform."""
        if self.affine is not None:
            return []
        points = self.points
        if not points:
            rows, cols = (axis.ravel() for axis in lattice(window, _LATTICE))
            table = np.column_stack([rows, cols, *self.locate(rows, cols)])
            points = tuple(ControlPoint(*line) for line in table.tolist())
        return [p._replace(row=p.row - window.row, col=p.col - window.col) for p in points]

    def footprint(self, window: Window, steps: int = 8) -> tuple[np.ndarray, np.ndarray]:
        """The window's outline as a closed ring of longitudes, without jumps, and latitudes."""
        rows, cols = (
            np.concatenate([axis[0, :-1], axis[:-1, -1], axis[-1, :0:-1], axis[::-1, 0]])
            for axis in lattice(window, steps + 1)
        )
        lon, lat = self.lonlat(rows, cols)
        return unwrap(lon, lon[0]), lat

    def ground_spacing(self, shape: tuple[int, int]) -> tuple[float, float] | None:
        """Metres per row and per column in the middle of a grid, or None if that is unknown."""
        if self.crs is None:
            return None
        rows, cols = shape[0] / 2 + np.array([0, 1, 0]), shape[1] / 2 + np.array([0, 0, 1])
        centre, *neighbours = to_cartesian(*self.lonlat(rows, cols), 0.0)
        down, across = np.linalg.norm(neighbours - centre, axis=1).tolist()
        return (down, across) if 0 < down * across < np.inf else None

    def multilooked(self, looks: tuple[int, int]) -> "Geolocation":
        """The geolocation of the grid whose pixels are `looks` rows and columns of this one."""
        down, across = looks
        return replace(
            self,
            locate=lambda rows, cols: self.locate(rows * down, cols * across),
            affine=self.affine and self.affine @ Affine.scale(across, down),
            points=tuple(p._replace(row=p.row / down, col=p.col / across) for p in self.points),
        )

    def describe(self, window: Window) -> dict[str, Any]:
        """Plain values for `info`."""
        found: dict[str, Any] = {"method": self.method, "crs": self.crs}
        if transform := self.transform(window):
            found["transform"] = list(transform[:6])
        elif self.points:
            found["gcps"] = len(self.points)
        if self.crs:
            lon, lat = self.footprint(window)
            box = np.array([wrap(lon.min()), lat.min(), wrap(lon.max()), lat.max()])
            found["bounds"] = box.round(6).tolist() if np.isfinite(box).all() else None
        return found


def lattice(window: Window, count: int) -> Sequence[np.ndarray]:
    """Rows and columns of count × count points that span a window from corner to corner."""
    rows = np.linspace(window.row, window.row + window.height, count)
    cols = np.linspace(window.col, window.col + window.width, count)
    return np.meshgrid(rows, cols, indexing="ij")


@dataclass(frozen=True)
class Grid:
    """Values known where some rows and columns cross: bilinear between them, linear beyond."""

    rows: np.ndarray
    cols: np.ndarray
    values: np.ndarray  # (rows, cols, k)

    def __call__(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        (i, v), (j, u) = bracket(self.rows, rows), bracket(self.cols, cols)
        v, u = v[:, None], u[:, None]
        top = self.values[i, j] * (1 - u) + self.values[i, j + 1] * u
        bottom = self.values[i + 1, j] * (1 - u) + self.values[i + 1, j + 1] * u
        return top * (1 - v) + bottom * v


def bracket(knots: np.ndarray, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The interval of rising knots that holds each value, or the nearest, and how far along."""
    index = np.clip(np.searchsorted(knots, at) - 1, 0, len(knots) - 2)
    return index, (at - knots[index]) / (knots[index + 1] - knots[index])


def geodetic_locator(cartesian: Callable[..., np.ndarray], longitude: float) -> Locator:
    """A locator from a function that gives Earth-centred positions, near some longitude.

    Interpolating such positions has no trouble with the antimeridian or the poles.
    """

    def locate(rows: np.ndarray, cols: np.ndarray) -> tuple[np.ndarray, ...]:
        lon, lat, height = to_geodetic(cartesian(rows, cols))
        return unwrap(lon, longitude), lat, height

    return locate


def from_control_points(crs: str | None, points: Sequence[ControlPoint]) -> Geolocation | None:
    """Interpolate GCPs that lie on a grid, and fit a polynomial to scattered ones."""
    table = np.array(points, float).reshape(-1, 5)
    table = table[np.isfinite(table).all(axis=1)]
    if len(table) < 3 or np.linalg.matrix_rank(table[:, :2] - table[0, :2]) < 2:
        return None
    if crs == LONLAT:
        table[:, 2] = unwrap(table[:, 2], table[0, 2])
    rows, cols = np.unique(table[:, 0]), np.unique(table[:, 1])
    if len(rows) * len(cols) == len(table):
        ground = table[np.lexsort((table[:, 1], table[:, 0])), 2:].reshape(len(rows), len(cols), 3)
        locate = _grid_locator(crs, Grid(rows, cols, ground))
    else:
        locate = _polynomial_locator(table)
    kept = tuple(ControlPoint(*line) for line in table.tolist())
    return Geolocation(crs, locate, "ground control points", points=kept)


def _grid_locator(crs: str | None, grid: Grid) -> Locator:
    if crs != LONLAT:
        return lambda rows, cols: tuple(grid(rows, cols).T)
    lon, lat, height = np.moveaxis(grid.values, -1, 0)
    return geodetic_locator(replace(grid, values=to_cartesian(lon, lat, height)), lon[0, 0])


def _polynomial_locator(table: np.ndarray) -> Locator:
    centre, spread = table[:, :2].mean(axis=0), table[:, :2].std(axis=0)

    def terms(rows: np.ndarray, cols: np.ndarray, order: int) -> np.ndarray:
        v, u = (rows - centre[0]) / spread[0], (cols - centre[1]) / spread[1]
        return np.stack([v**i * u**j for i in range(order + 1) for j in range(order + 1 - i)], 1)

    # gdalwarp's default: second order where the points determine it.
    order = 2 if np.linalg.matrix_rank(terms(table[:, 0], table[:, 1], 2)) == 6 else 1
    fit = np.linalg.lstsq(terms(table[:, 0], table[:, 1], order), table[:, 2:], rcond=None)[0]
    return lambda rows, cols: tuple((terms(rows, cols, order) @ fit).T)
