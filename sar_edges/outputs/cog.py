"""Streaming rows into a Cloud-Optimized GeoTIFF, making its overviews on the way.

GDAL's COG driver only copies a finished raster, so a scene would be written twice, and all of its
compression would follow detection. For a swath's edges it takes five times as long as this writer
(`python -m bench cog`), and none of its ways to resample keeps thin lines in the overviews.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import rasterio
from affine import Affine
from isal import isal_zlib
from rasterio.io import DatasetWriter, MemoryFile

from sar_edges.errors import OutputError
from sar_edges.outputs import tiff
from sar_edges.outputs.blocks import RowBlocks
from sar_edges.outputs.creation import TiffFormat
from sar_edges.outputs.destination import Destination
from sar_edges.outputs.workers import InOrder

TILE, SMALL_TILE = 512, 256
_BLOCKS_AHEAD = 2
_Options = tuple[tuple[str, Any], ...]
_ESRI_KEYS = (("GEOTIFF_KEYS_FLAVOR", "ESRI_PE"),)  # these have more projections


@dataclass(frozen=True, eq=False)
class PixelFormat:
    """What a raster's pixels mean."""

    description: str
    dtype: str
    nodata: float
    combine: Callable[[np.ndarray, np.ndarray], np.ndarray]  # two pixels into one of an overview
    colours: dict[int, tuple[int, ...]] | None = None


class Cog:
    """A one-band raster. `placement` is its transform, or its control points if any."""

    def __init__(
        self,
        destination: Destination,
        pixel_format: PixelFormat,
        shape: tuple[int, int],
        crs: str | None,
        placement: tiff.Placement,
    ) -> None:
        self._destination, self._pixel_format = destination, pixel_format
        self._format = TiffFormat.parse(destination.options.creation_options)
        self._tile = rows, cols = self._format.tile_shape(_default_tile(shape))
        codec = self._format.codec(floats=pixel_format.dtype == "float32")
        self._plain_deflate = codec == {"COMPRESS": "DEFLATE"}
        self._options = (*codec.items(), ("blockysize", rows), ("blockxsize", cols))
        template = _template(pixel_format, crs, self._options, tuple(self._format.geokeys.items()))
        if template is None:
            raise OutputError(
                f"{destination.path.name} cannot hold its CRS; choose another with --crs"
            )
        self._tags = tiff.described(template, placement, destination.tags, pixel_format.description)
        self._levels = [tiff.Level(shape, destination.spool())]
        while shape[0] > rows or shape[1] > cols:
            shape = -(-shape[0] // 2), -(-shape[1] // 2)
            self._levels.append(tiff.Level(shape, destination.spool()))
        self._tasks = [
            InOrder(destination.workers, partial(self._store, index), _BLOCKS_AHEAD)
            for index in range(len(self._levels))
        ]
        self._blocks = [
            RowBlocks(level.shape, rows, partial(tasks.submit, self._encode))
            for level, tasks in zip(self._levels, self._tasks, strict=True)
        ]

    def add(self, rows: np.ndarray) -> None:
        """Take the next rows."""
        self._blocks[0].add(rows.astype(self._pixel_format.dtype, copy=False))

    def finish(self) -> None:
        for tasks in self._tasks:
            tasks.finish()
        with self._destination.path.open("wb") as file:
            tiff.write_cog(file, self._tags, self._levels, self._format.big)

    def _encode(self, block: np.ndarray) -> tuple[list[bytes], np.ndarray]:
        """A row of compressed tiles, and its pixels in the next overview."""
        tiles = [
            self._compress(self._padded(block[:, col : col + self._tile[1]], self._tile))
            for col in range(0, block.shape[1], self._tile[1])
        ]
        height, width = block.shape
        block = self._padded(block, (height + height % 2, width + width % 2))
        rows = self._pixel_format.combine(block[::2], block[1::2])
        return tiles, self._pixel_format.combine(rows[:, ::2], rows[:, 1::2])

    def _store(self, index: int, encoded: tuple[list[bytes], np.ndarray]) -> None:
        tiles, halved = encoded
        for tile in tiles:
            self._levels[index].append(tile)
        if index + 1 < len(self._levels):
            self._blocks[index + 1].add(halved)

    def _padded(self, pixels: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
        if pixels.shape == shape:
            return np.ascontiguousarray(pixels)
        padded = np.full(shape, self._pixel_format.nodata, pixels.dtype)
        padded[: pixels.shape[0], : pixels.shape[1]] = pixels
        return padded

    def _compress(self, tile: np.ndarray) -> bytes:
        if self._plain_deflate:
            return isal_zlib.compress(tile.data, 2)  # several times as fast as GDAL's
        with MemoryFile() as memory:
            with _open(memory, self._pixel_format, tile.shape, self._options) as dataset:
                dataset.write(tile, 1)
            return tiff.only_tile(memory.read())


def _default_tile(shape: tuple[int, int]) -> int:
    # A tile exactly as wide as the raster passes for a strip with rasterio and with validators.
    small = shape[1] == TILE or (max(shape) <= TILE and shape[1] != SMALL_TILE)
    return SMALL_TILE if small else TILE


@lru_cache(maxsize=64)  # asking GDAL takes longer than all else that a small raster needs
def _template(
    pixel_format: PixelFormat, crs: str | None, options: _Options, keys: _Options
) -> tiff.Tags | None:
    """GDAL's tags for a band, its CRS and its compression; None if GeoTIFF lacks that CRS."""
    with rasterio.Env(GDAL_PAM_ENABLED=False), MemoryFile() as memory:
        with _open(memory, pixel_format, (1, 1), (*options, *keys, ("crs", crs))) as dataset:
            if pixel_format.colours:
                dataset.write_colormap(1, pixel_format.colours)
        tags = tiff.read_tags(memory.read())
    if crs and tiff.GEO_KEYS not in tags:
        return None if keys == _ESRI_KEYS else _template(pixel_format, crs, options, _ESRI_KEYS)
    return tags


def _open(
    memory: MemoryFile, pixel_format: PixelFormat, shape: tuple[int, ...], options: _Options
) -> DatasetWriter:
    profile = {
        "dtype": pixel_format.dtype,
        "nodata": pixel_format.nodata,
        "tiled": True,
        "endianness": "little",
    }
    placeholder = Affine.scale(2, -2)  # rasterio warns of a raster without a transform
    return memory.open(
        "GTiff", shape[1], shape[0], 1, transform=placeholder, **profile, **dict(options)
    )
