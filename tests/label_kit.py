"""A small georeferenced scene of a lake, and its labels as a GIS writes them."""

import numpy as np
import pyogrio
import rasterio
import shapely
from affine import Affine
from rasterio.warp import transform as reproject

SHAPE, CRS = (96, 128), "EPSG:32631"
TRANSFORM = Affine(10, 0, 500_000, 0, -10, 5_000_000)
LAKE = shapely.box(20, 24, 108, 70)  # in columns and rows
WATER = np.zeros(SHAPE, np.uint8)
WATER[24:70, 20:108] = 1
SHORE = WATER.copy()
SHORE[25:69, 21:107] = 0


def save_raster(path, values, transform=TRANSFORM, crs=CRS, **profile):
    path.parent.mkdir(parents=True, exist_ok=True)
    size = values.shape[::-1]
    with rasterio.open(
        path, "w", "GTiff", *size, 1, crs, transform, values.dtype, **profile
    ) as file:
        file.write(values, 1)
    return path


def save_scene(path, **place):
    """Eight looks, in dB."""
    speckle = np.random.default_rng(0).gamma(8, 1 / 8, SHAPE)
    return save_raster(path, np.float32(10 * np.log10(speckle) - 8 - 12.0 * WATER), **place)


def save_shapes(path, shapes, crs="EPSG:4326", transform=TRANSFORM, own_crs=CRS, **options):
    """Shapes given in the scene's pixels, written in another CRS."""

    def placed(points):
        return np.column_stack(reproject(own_crs, crs, *(transform @ tuple(points.T))))

    path.parent.mkdir(parents=True, exist_ok=True)
    encoded = shapely.to_wkb(shapely.transform(np.array(shapes), placed))
    pyogrio.raw.write(path, encoded, [], [], crs=crs, geometry_type="Unknown", **options)
    return path
