"""The north-up grid that `--crs` gives a raster."""

from contextlib import suppress

import numpy as np
from affine import Affine
from rasterio.crs import CRS

from sar_edges.errors import OutputError
from sar_edges.outputs.projection import in_degrees, locate, located, project, target_crs
from sar_edges.scenes import Scene
from sar_edges.scenes.earth import unwrap
from sar_edges.scenes.geolocation import Grid
from sar_edges.scenes.scene import check_size

_WORTH_A_TABLE = 10_000_000  # pixels
_TABLE_CELLS = 160  # on each axis
_TABLE_ERROR = 0.05  # pixels


def is_north_up(scene: Scene, crs: str) -> bool:
    """Whether the scene's own grid is north-up in that CRS already."""
    location = located(scene, "--crs")
    transform = location.affine
    if transform is None or not (transform.b == transform.d == 0 and transform.e < 0 < transform.a):
        return False
    return CRS.from_user_input(location.crs) == CRS.from_user_input(target_crs(scene, crs))


class MapGrid:
    """Square pixels that cover a scene, each with about the area of one of the scene's."""

    def __init__(self, scene: Scene, crs: str) -> None:
        self.crs, self._scene = target_crs(scene, crs), scene
        self._source = located(scene, "--crs").crs
        height, width = scene.window.shape
        corners = np.array([(0, 0), (width, 0), (width, height), (0, height), (0, 0)])
        steps = min(max(height, width, 64), 8192)
        border = np.linspace(corners[:-1], corners[1:], steps + 1, axis=1).reshape(-1, 2)
        self._table: Grid | None = None
        self._longitude: float | None = None
        if in_degrees(self.crs):  # longitudes run on past 180°, to keep the scene in one piece
            self._longitude = self._on_map(corners[2:3] / 2)[0, 0]
        outline = self._on_map(border)
        if (np.abs(np.diff(outline, axis=0)) > np.ptp(outline, axis=0) / 2).any():
            raise OutputError(
                f"{scene.name} crosses the edge of the map in its --crs; try --crs utm"
            )
        x, y = (outline - outline[0]).T
        area = abs(x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2
        size = float(f"{np.sqrt(area / (width * height)):.2g}")
        left, bottom = np.floor(outline.min(axis=0) / size).astype(int).tolist()
        right, top = np.ceil(outline.max(axis=0) / size).astype(int).tolist()
        self.shape = top - bottom, right - left
        self.transform = Affine(size, 0, left * size, 0, -size, top * size)
        check_size(f"{scene.name} in {crs}", self.shape)
        if height * width > _WORTH_A_TABLE and self._source != self.crs:
            self._tabulate(locate(scene, border), _TABLE_ERROR * size)

    def place(self, pixels: np.ndarray) -> np.ndarray:
        """Columns and rows (N, 2) of the scene's window, as columns and rows of this grid."""
        size, _, left, _, _, top = self.transform[:6]
        return (self._on_map(pixels) - (left, top)) / (size, -size)

    def _on_map(self, pixels: np.ndarray) -> np.ndarray:
        points = locate(self._scene, pixels)
        return self._table(points[:, 1], points[:, 0]) if self._table else self._projected(points)

    def _tabulate(self, outline: np.ndarray, tolerance: float) -> None:
        """Interpolate the projection in a table, which is far faster, if that is accurate."""
        x, y = np.linspace(outline.min(axis=0), outline.max(axis=0), 2 * _TABLE_CELLS + 1).T
        points = np.dstack(np.meshgrid(x, y)).reshape(-1, 2)
        with suppress(OutputError):  # a corner of the table may lie off the map
            exact = self._projected(points)
            table = Grid(y[::2], x[::2], exact.reshape(len(y), len(x), 2)[::2, ::2].copy())
            if np.abs(table(points[:, 1], points[:, 0]) - exact).max() < tolerance:
                self._table = table

    def _projected(self, points: np.ndarray) -> np.ndarray:
        points = project(points, self._source, self.crs)
        if self._longitude is not None:
            points[:, 0] = unwrap(points[:, 0], self._longitude)
        return points
