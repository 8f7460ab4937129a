"""Choosing an output's CRS, and taking coordinates there."""

from contextlib import suppress
from functools import cache

import numpy as np
import rasterio
from rasterio.crs import CRS

from sar_edges.errors import InputError, OutputError, UsageError
from sar_edges.scenes import Scene
from sar_edges.scenes.earth import reproject, to_cartesian
from sar_edges.scenes.geolocation import Geolocation


@cache
def on_earth(crs: str | None) -> bool:
    """Whether a CRS can be related to longitude and latitude."""
    parsed = CRS.from_user_input(crs) if crs else CRS()
    return bool(parsed.is_geographic or parsed.is_projected)


@cache
def in_degrees(crs: str) -> bool:
    parsed = CRS.from_user_input(crs)
    return bool(parsed.is_geographic and np.isclose(parsed.units_factor[1], np.pi / 180))


def located(scene: Scene, purpose: str) -> Geolocation:
    """The scene's geolocation, which `purpose` cannot do without."""
    if scene.geolocation is None or not on_earth(scene.geolocation.crs):
        raise OutputError(
            f"{scene.name} has no georeferencing, which {purpose} needs; what is available is "
            ".tif, .png, and .gpkg in pixel coordinates, all without --crs"
        )
    return scene.geolocation


def target_crs(scene: Scene, text: str) -> str:
    """What `--crs` means for a scene: an authority's code where it is exactly one, else WKT."""
    location = located(scene, "--crs")
    if (crs := parse_crs(text)) is None:
        col, row, width, height = scene.window
        (lon,), (lat,) = location.lonlat([row + height / 2], [col + width / 2])
        return f"EPSG:{(32601 if lat >= 0 else 32701) + int((lon + 180) // 6) % 60}"
    authority = crs.to_authority(confidence_threshold=100)
    return ":".join(authority) if authority else crs.to_wkt(version="WKT2_2019")


def layer_crs(scene: Scene, text: str | None) -> str | None:
    """The CRS of a GeoPackage or a table: that of `--crs`, or else the scene's own."""
    if text:
        return target_crs(scene, text)
    return scene.geolocation.crs if scene.geolocation else None


def parse_crs(text: str) -> CRS | None:
    """The CRS that `--crs` names, or None for `utm`, which depends on the scene."""
    if str(text).strip().lower() == "utm":
        return None
    try:
        with rasterio.Env():  # or GDAL prints its own error too
            crs = CRS.from_user_input(int(text) if str(text).strip().isdecimal() else text)
    except ValueError:
        crs = CRS()
    if not (crs.is_geographic or crs.is_projected):
        raise UsageError(f"--crs takes a map's CRS, such as EPSG:32631, or 'utm', not {text!r}")
    return crs


def project(points: np.ndarray, source: str | None, target: str | None) -> np.ndarray:
    """Points (N, 2) in another CRS. Refuses those that have no place in it."""
    with suppress(InputError):
        moved = np.column_stack(reproject(source, target, points[:, 0], points[:, 1]))
        if np.isfinite(moved).all():
            return moved
    raise OutputError("part of the scene has no position in the output's CRS; try --crs utm")


def locate(scene: Scene, pixels: np.ndarray) -> np.ndarray:
    """Columns and rows (N, 2) of the scene's window, as x and y in the scene's own CRS."""
    cols, rows = pixels[:, 0] + scene.window.col, pixels[:, 1] + scene.window.row
    return np.column_stack(scene.geolocation.xy(rows, cols) if scene.geolocation else (cols, rows))


def is_mirrored(scene: Scene) -> bool:
    """Whether left and right change places between (column, row) and the map."""
    location = scene.geolocation
    if location is None:
        return False
    if location.affine is not None:
        return bool(location.affine.determinant < 0)
    # Steps this long are not turned round by terrain.
    height, width = scene.shape
    rows, cols = height * np.array([0.4, 0.4, 0.6]), width * np.array([0.4, 0.6, 0.4])
    if on_earth(location.crs):
        corners = to_cartesian(*location.lonlat(rows, cols), 0.0)
    else:
        corners = np.column_stack([*location.xy(rows, cols), np.ones(3)])
    return bool(np.linalg.det(corners) < 0)
