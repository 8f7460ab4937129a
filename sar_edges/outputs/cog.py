"""Streaming rows into a Cloud-Optimized GeoTIFF, making its overviews on the way."""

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
from sar_edges.outputs.writer import Job

TILE, SMALL_TILE = 512, 256
_Options = tuple[tuple[str, Any], ...]
_ESRI_KEYS = (("GEOTIFF_KEYS_FLAVOR", "ESRI_PE"),)  # these have more projections


@dataclass(frozen=True, eq=False)
class Band:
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
        job: Job,
        band: Band,
        shape: tuple[int, int],
        crs: str | None,
        placement: tiff.Placement,
    ) -> None:
        self._job, self._band = job, band
        self._format = TiffFormat.parse(job.options.creation_options)
        self._tile = rows, cols = self._format.tile_shape(_default_tile(shape))
        codec = self._format.codec(floats=band.dtype == "float32")
        self._plain_deflate = codec == {"COMPRESS": "DEFLATE"}
        self._options = (*codec.items(), ("blockysize", rows), ("blockxsize", cols))
        template = _template(band, crs, self._options, tuple(self._format.geokeys.items()))
        if template is None:
            raise OutputError(f"{job.path.name} cannot hold its CRS; choose another with --crs")
        self._tags = tiff.described(template, placement, job.tags, band.description)
        self._levels = [tiff.Level(shape, job.spool())]
        while shape[0] > rows or shape[1] > cols:
            shape = -(-shape[0] // 2), -(-shape[1] // 2)
            self._levels.append(tiff.Level(shape, job.spool()))
        self._blocks = [
            RowBlocks(level.shape, rows, partial(self._store, index))
            for index, level in enumerate(self._levels)
        ]

    def add(self, rows: np.ndarray) -> None:
        """Take the next rows."""
        self._blocks[0].add(rows.astype(self._band.dtype, copy=False))

    def finish(self) -> None:
        with self._job.path.open("wb") as file:
            tiff.write_cog(file, self._tags, self._levels, self._format.big)

    def _store(self, index: int, block: np.ndarray) -> None:
        for col in range(0, block.shape[1], self._tile[1]):
            tile = self._padded(block[:, col : col + self._tile[1]], self._tile)
            self._levels[index].append(self._compress(tile))
        if index + 1 < len(self._levels):
            height, width = block.shape
            block = self._padded(block, (height + height % 2, width + width % 2))
            rows = self._band.combine(block[::2], block[1::2])
            self._blocks[index + 1].add(self._band.combine(rows[:, ::2], rows[:, 1::2]))

    def _padded(self, pixels: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
        if pixels.shape == shape:
            return np.ascontiguousarray(pixels)
        padded = np.full(shape, self._band.nodata, pixels.dtype)
        padded[: pixels.shape[0], : pixels.shape[1]] = pixels
        return padded

    def _compress(self, tile: np.ndarray) -> bytes:
        if self._plain_deflate:
            return isal_zlib.compress(tile.data, 2)  # several times as fast as GDAL's
        with MemoryFile() as memory:
            with _open(memory, self._band, tile.shape, self._options) as dataset:
                dataset.write(tile, 1)
            return tiff.only_tile(memory.read())


def _default_tile(shape: tuple[int, int]) -> int:
    # A tile exactly as wide as the raster passes for a strip with rasterio and with validators.
    small = shape[1] == TILE or (max(shape) <= TILE and shape[1] != SMALL_TILE)
    return SMALL_TILE if small else TILE


@lru_cache(maxsize=64)  # asking GDAL takes longer than all else that a small raster needs
def _template(band: Band, crs: str | None, options: _Options, keys: _Options) -> tiff.Tags | None:
    """GDAL's tags for a band, its CRS and its compression; None if GeoTIFF lacks that CRS."""
    with rasterio.Env(GDAL_PAM_ENABLED=False), MemoryFile() as memory:
        with _open(memory, band, (1, 1), (*options, *keys, ("crs", crs))) as dataset:
            if band.colours:
                dataset.write_colormap(1, band.colours)
        tags = tiff.read_tags(memory.read())
    if crs and tiff.GEO_KEYS not in tags:
        return None if keys == _ESRI_KEYS else _template(band, crs, options, _ESRI_KEYS)
    return tags


def _open(
    memory: MemoryFile, band: Band, shape: tuple[int, ...], options: _Options
) -> DatasetWriter:
    profile = {"dtype": band.dtype, "nodata": band.nodata, "tiled": True, "endianness": "little"}
    placeholder = Affine.scale(2, -2)  # rasterio warns of a raster without a transform
    return memory.open(
        "GTiff", shape[1], shape[0], 1, transform=placeholder, **profile, **dict(options)
    )
