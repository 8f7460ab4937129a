"""Where pixels lie on the ground.

Pixel coordinates are continuous and count from the corner of the scene's full grid, as in GDAL:
the centre of pixel (r, c) is at (r + 0.5, c + 0.5).
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from affine import Affine
from numpy.typing import ArrayLike

from sar_edges.errors import InputError
from sar_edges.scenes.earth import LONLAT, reproject, to_cartesian, to_geodetic, unwrap, wrap
from sar_edges.scenes.kernels import bilinear
from sar_edges.window import Window

Locator = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, ...]]  # rows, cols -> x, y[, z]
_TABLE = 160  # points on each axis: about a kilometre apart, where the Earth is flat to 10 cm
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
    follows_terrain: bool = False  # then a line that is straight in pixels is not on the ground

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

    def pixels(
        self, lon: np.ndarray, lat: np.ndarray, shape: tuple[int, int]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows and columns of places in or near a grid: the inverse of `lonlat`."""
        target = to_cartesian(lon, lat, 0.0)
        at = np.full((2, *np.shape(lon)), 0.5) * np.reshape(shape, (2,) + (1,) * np.ndim(lon))
        # Newton's method, with slopes taken over a long step so that terrain does not upset them.
        down, across = shape[0] / 16, shape[1] / 16
        for _ in range(40):
            here, below, beside = (
                to_cartesian(*self.lonlat(at[0] + rows, at[1] + cols), 0.0)
                for rows, cols in ((0, 0), (down, 0), (0, across))
            )
            slopes = np.stack([(below - here) / down, (beside - here) / across], axis=-1)
            step = (np.linalg.pinv(slopes) @ (target - here)[..., None])[..., 0]
            at += np.moveaxis(step, -1, 0)
            if np.abs(step).max(initial=0) < 1e-3:
                break
        return at[0], at[1]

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
        return np.unwrap(lon, period=360), lat

    def ground_spacing(self, shape: tuple[int, int]) -> tuple[float, float] | None:
        """Metres per row and per column in the middle of a grid, or None if that is unknown."""
        if self.crs is None:
            return None
        if self.affine and re.fullmatch(r"EPSG:32[67]\d\d", self.crs):  # UTM is true to 0.1%
            a, b, _, d, e, _ = self.affine[:6]
            return math.hypot(b, e), math.hypot(a, d)
        rows, cols = shape[0] / 2 + np.array([0, 1, 0]), shape[1] / 2 + np.array([0, 0, 1])
        try:
            with np.errstate(invalid="raise"):
                centre, *neighbours = to_cartesian(*self.lonlat(rows, cols), 0.0)
        except (InputError, FloatingPointError):
            return None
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
        if self.ground_spacing(window.shape):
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
        arrays = self.rows, self.cols, self.values, rows, cols
        return bilinear(*(np.require(array, float, ("C", "W")) for array in arrays))


def geodetic_locator(cartesian: Callable[..., np.ndarray], longitude: float) -> Locator:
    """A locator from a function that gives Earth-centred positions, near some longitude.

    Interpolating such positions has no trouble with the antimeridian or the poles.
    """

    def locate(rows: np.ndarray, cols: np.ndarray) -> tuple[np.ndarray, ...]:
        lon, lat, height = to_geodetic(cartesian(rows, cols))
        return unwrap(lon, longitude), lat, height

    return locate


def tabulated(locate: Locator, rows: np.ndarray, cols: np.ndarray) -> Locator:
    """A much faster copy of a locator that is smooth between the given rows and columns."""

    def refined(knots: np.ndarray) -> np.ndarray:
        knots = np.unique(knots)
        steps = max(1, _TABLE // len(knots))
        last = len(knots) - 1
        return np.interp(np.arange(last * steps + 1) / steps, np.arange(last + 1), knots)

    rows, cols = refined(rows), refined(cols)
    table = np.column_stack(locate(np.repeat(rows, len(cols)), np.tile(cols, len(rows))))
    grid = Grid(rows, cols, table.reshape(len(rows), len(cols), -1))
    return lambda rows, cols: tuple(grid(rows, cols).T)


def from_control_points(crs: str | None, points: ArrayLike) -> Geolocation | None:
    """From GCPs as (row, col, x, y, z): interpolated if on a grid, else by a polynomial."""
    table = np.array(points, float).reshape(-1, 5)
    table = table[(np.abs(table) < 1e10).all(axis=1)]  # not NaN, nor a fill value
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


def from_grid(crs: str | None, grid: Grid) -> Geolocation | None:
    """From x, y and height where rows and columns cross, thinned to what a GeoTIFF can hold."""
    i, j = (
        np.unique(np.linspace(0, len(a) - 1, 100).round()).astype(int)
        for a in (grid.rows, grid.cols)
    )
    rows, cols = np.meshgrid(grid.rows[i], grid.cols[j], indexing="ij")
    return from_control_points(crs, np.dstack([rows, cols, grid.values[np.ix_(i, j)]]))


def from_centres(crs: str | None, x: np.ndarray, y: np.ndarray) -> Geolocation | None:
    """From the coordinates of each column's and each row's centre, if they are evenly spaced."""
    if min(len(x), len(y)) < 2:
        return None
    dx, dy = (float(axis[-1] - axis[0]) / (len(axis) - 1) for axis in (x, y))
    for axis, step in ((x, dx), (y, dy)):
        if not np.abs(axis - axis[0] - step * np.arange(len(axis))).max() < 0.25 * abs(step):
            return None
    corner = Affine(dx, 0, float(x[0]) - dx / 2, 0, dy, float(y[0]) - dy / 2)
    return Geolocation.from_transform(crs, corner)


def _grid_locator(crs: str | None, grid: Grid) -> Locator:
    if crs != LONLAT:
        return lambda rows, cols: tuple(grid(rows, cols).T)
    lon, lat, height = np.moveaxis(grid.values, -1, 0)
    curved = geodetic_locator(replace(grid, values=to_cartesian(lon, lat, height)), lon[0, 0])
    return tabulated(curved, grid.rows, grid.cols)


def _polynomial_locator(table: np.ndarray) -> Locator:
    centre, spread = table[:, :2].mean(axis=0), table[:, :2].std(axis=0)

    def terms(rows: np.ndarray, cols: np.ndarray, order: int) -> np.ndarray:
        v, u = (rows - centre[0]) / spread[0], (cols - centre[1]) / spread[1]
        return np.stack([v**i * u**j for i in range(order + 1) for j in range(order + 1 - i)], 1)

    # gdalwarp's default: second order where the points determine it.
    order = 2 if np.linalg.matrix_rank(terms(table[:, 0], table[:, 1], 2)) == 6 else 1
    fit = np.linalg.lstsq(terms(table[:, 0], table[:, 1], order), table[:, 2:], rcond=None)[0]
    return lambda rows, cols: tuple((terms(rows, cols, order) @ fit).T)
