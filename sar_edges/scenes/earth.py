"""The WGS 84 ellipsoid, and longitudes near the antimeridian."""

import numpy as np

from sar_edges.errors import InputError

LONLAT = "EPSG:4326"
SEMI_MAJOR = 6378137.0
SEMI_MINOR = SEMI_MAJOR * (1 - 1 / 298.257223563)
_ECCENTRICITY2 = 1 - (SEMI_MINOR / SEMI_MAJOR) ** 2


def wrap(lon: np.ndarray) -> np.ndarray:
    """Longitudes in -180..180."""
    return unwrap(lon, 0.0)


def unwrap(lon: np.ndarray, near: float) -> np.ndarray:
    """The same longitudes, each within 180 degrees of `near`."""
    return lon - 360 * np.round((lon - near) / 360)


def to_cartesian(lon: np.ndarray, lat: np.ndarray, height: np.ndarray | float) -> np.ndarray:
    """Earth-centred metres, with x, y, z on a new last axis."""
    lon, lat = np.radians(lon), np.radians(lat)
    sin = np.sin(lat)
    normal = SEMI_MAJOR / np.sqrt(1 - _ECCENTRICITY2 * sin * sin)
    across = (normal + height) * np.cos(lat)
    up = (normal * (1 - _ECCENTRICITY2) + height) * sin
    return np.stack([across * np.cos(lon), across * np.sin(lon), up], axis=-1)


def to_geodetic(position: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Longitude, latitude and height, by Bowring's formula: exact to a micron near the ground."""
    x, y, z = np.moveaxis(position, -1, 0)
    across = np.sqrt(x * x + y * y)
    sin, cos = _sine_and_cosine(z * SEMI_MAJOR, across * SEMI_MINOR)  # of the reduced latitude
    rise = z + _ECCENTRICITY2 / (1 - _ECCENTRICITY2) * SEMI_MINOR * sin * sin * sin
    run = across - _ECCENTRICITY2 * SEMI_MAJOR * cos * cos * cos
    sin, cos = _sine_and_cosine(rise, run)
    height = across * cos + z * sin - SEMI_MAJOR * np.sqrt(1 - _ECCENTRICITY2 * sin * sin)
    return np.degrees(np.arctan2(y, x)), np.degrees(np.arctan2(rise, run)), height


def _sine_and_cosine(rise: np.ndarray, run: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    length = np.sqrt(rise * rise + run * run)
    return rise / length, run / length


def reproject(
    source: str | None, target: str | None, x: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Horizontal coordinates in another CRS."""
    if source == target or not x.size:
        return x, y
    from rasterio._err import CPLE_BaseError
    from rasterio.warp import transform

    try:
        new_x, new_y = transform(source, target, x.ravel(), y.ravel())
    except CPLE_BaseError as error:  # a local grid, another planet, or absurd coordinates
        names = (str(crs)[:60] for crs in (source, target))
        raise InputError("cannot convert coordinates from {} to {}".format(*names)) from error
    return np.reshape(new_x, x.shape), np.reshape(new_y, y.shape)
