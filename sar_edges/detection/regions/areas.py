"""The ground that a pixel covers. In radar geometry it changes by a third across a product."""

from typing import NamedTuple

import numpy as np

from sar_edges.outputs.projection import on_earth
from sar_edges.scenes import Scene
from sar_edges.scenes.earth import to_cartesian

STEP, TERRAIN_STEP = 256, 16


class PixelAreas(NamedTuple):
    """The area of a pixel, for square cells of the scene's window."""

    cells: np.ndarray
    step: int  # a cell's side
    in_metres: bool  # or else each pixel counts as 1


def pixel_areas(scene: Scene) -> PixelAreas:
    """Areas on the ellipsoid where the scene is located, else by its spacing."""
    location, (col, row, width, height) = scene.geolocation, scene.window
    if location is None or not on_earth(location.crs):
        area = np.prod(scene.spacing or (1.0, 1.0), dtype=float)
        return PixelAreas(np.full((1, 1), area), max(height, width), bool(scene.spacing))
    step = TERRAIN_STEP if location.follows_terrain else STEP
    rows, cols = (np.r_[0:size:step, size] for size in (height, width))
    corners = to_cartesian(*location.lonlat(row + rows[:, None], col + cols), 0.0)
    diagonals = corners[1:, 1:] - corners[:-1, :-1], corners[1:, :-1] - corners[:-1, 1:]
    areas = np.linalg.norm(np.cross(*diagonals), axis=-1) / 2
    return PixelAreas(areas / np.outer(np.diff(rows), np.diff(cols)), step, True)
