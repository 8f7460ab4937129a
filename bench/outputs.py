"""The COG writer beside GDAL's driver, and the terrain for timing `--dem`."""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import rasterio
import rasterio.shutil
from affine import Affine

import sar_edges
from bench.ground import complex_rows
from bench.inputs import QUICK_SWATH, SWATH
from bench.measure import Row
from sar_edges.outputs import WriteOptions, open_writers
from sar_edges.scenes import ReadOptions, Scene, open_scene
from sar_edges.strip import Strip

_ARC_SECOND = 1 / 3600


def cog(folder: Path, quick: bool) -> Iterator[Row]:
    """A swath's edges on one thread. GDAL gets its fastest way: an uncompressed file to copy."""
    height, width = (QUICK_SWATH if quick else SWATH).stored_shape
    found = sar_edges.detect(complex_rows(width)[:512])
    strip = (found.edges * (1.5 + 253 * found.strength)).astype(np.uint8)
    tops = range(0, height - len(strip) + 1, len(strip))
    scene = Scene("swath", (len(tops) * len(strip), width), [], "edges")
    path, plain = folder / "edges.tif", folder / "uncompressed.tif"

    start = time.perf_counter()
    with open_writers([(path, WriteOptions(overwrite=True), None)], scene, threads=1) as writer:
        for top in tops:
            writer.write(Strip(top, strip))
    ours, start = time.perf_counter() - start, time.perf_counter()
    profile = {"dtype": "uint8", "transform": Affine.scale(2, -2), "tiled": True}
    with rasterio.open(plain, "w", "GTiff", width, scene.shape[0], 1, **profile) as raster:
        for top in tops:
            raster.write(strip, 1, window=((top, top + len(strip)), (0, width)))
    rasterio.shutil.copy(
        plain, path, driver="COG", compress="DEFLATE", level=1, resampling="NEAREST"
    )
    peer = time.perf_counter() - start
    plain.unlink()
    beside = f"GDAL's COG driver: {peer:.2f} s"
    yield Row("Writing a swath's edges", f"{ours:.2f} s", beside, f"{peer / ours:.1f}× as fast")


def write_hills(product: Path, folder: Path) -> Path:
    """A DEM of one arc second under a product, with slopes of up to about 25 degrees."""
    with open_scene(product, ReadOptions()) as scene:
        west, south, east, north = scene.describe()["geolocation"]["bounds"]
    height, width = (round((span + 0.2) / _ARC_SECOND) for span in (north - south, east - west))
    rows, cols = np.ogrid[:height, :width]
    hills = 800 + 500 * np.sin(cols / 90) * np.cos(rows / 70) + 40 * np.sin(cols / 7 + rows / 11)
    corner = Affine(_ARC_SECOND, 0, west - 0.1, 0, -_ARC_SECOND, north + 0.1)
    profile = {"crs": "EPSG:4326", "transform": corner, "dtype": "float32", "tiled": True}
    with rasterio.open(
        path := folder / "hills.tif", "w", "GTiff", width, height, 1, **profile
    ) as dem:
        dem.write(hills.astype(np.float32), 1)
    return path
