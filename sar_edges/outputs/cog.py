"""Streaming rows into a Cloud-Optimized GeoTIFF, making its overviews on the way."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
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
_PLACEHOLDER = Affine.scale(2, -2)  # rasterio warns of a raster without a transform


@dataclass(frozen=True)
class Band:
    """What a raster's pixels mean."""

    description: str
    dtype: str
    nodata: float
    combine: Callable[[np.ndarray, np.ndarray], np.ndarray]  # two pixels into one of an overview
    colours: dict[int, tuple[int, ...]] | None = None


class Cog:
    """A one-band raster. `georeferencing` is rasterio's `crs` with `transform` or `gcps`."""

    def __init__(
        self, job: Job, band: Band, shape: tuple[int, int], georeferencing: dict[str, Any]
    ) -> None:
        self._job, self._band = job, band
        self._format = TiffFormat.parse(job.options.creation_options)
        self._tile = self._format.tile_shape(TILE if max(shape) > TILE else SMALL_TILE)
        self._codec = self._format.codec(floats=band.dtype == "float32")
        self._template = self._make_template(georeferencing)
        self._levels = [tiff.Level(shape, job.spool())]
        while shape[0] > self._tile[0] or shape[1] > self._tile[1]:
            shape = -(-shape[0] // 2), -(-shape[1] // 2)
            self._levels.append(tiff.Level(shape, job.spool()))
        self._blocks = [
            RowBlocks(level.shape, self._tile[0], partial(self._store, index))
            for index, level in enumerate(self._levels)
        ]

    def add(self, rows: np.ndarray) -> None:
        """Take the next rows."""
        self._blocks[0].add(rows.astype(self._band.dtype, copy=False))

    def finish(self) -> None:
        with self._job.path.open("wb") as file:
            tiff.write_cog(file, self._template, self._levels, self._format.big)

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
        if self._codec == {"COMPRESS": "DEFLATE"}:
            return isal_zlib.compress(tile.data, 2)  # several times as fast as GDAL's
        with MemoryFile() as memory:
            with self._open(memory, tile.shape) as dataset:
                dataset.write(tile, 1)
            return tiff.only_tile(memory.read())

    def _make_template(self, georeferencing: dict[str, Any]) -> tiff.Tags:
        # GeoTIFF's own keys lack some projections, most of which ESRI's extension has.
        for keys in (self._format.geokeys, {"GEOTIFF_KEYS_FLAVOR": "ESRI_PE"}):
            options = {"nodata": self._band.nodata, "sparse_ok": True, **keys, **georeferencing}
            with rasterio.Env(GDAL_PAM_ENABLED=False), MemoryFile() as memory:
                with self._open(memory, (1, 1), **options) as dataset:
                    dataset.update_tags(**self._job.tags)
                    dataset.set_band_description(1, self._band.description)
                    if self._band.colours:
                        dataset.write_colormap(1, self._band.colours)
                tags = tiff.read_tags(memory.read())
            if not georeferencing:
                return {tag: tags[tag] for tag in tags.keys() - tiff.TRANSFORM_TAGS}
            if tiff.GEO_KEYS in tags or not georeferencing["crs"]:
                return tags
        raise OutputError(f"{self._job.path.name} cannot hold its CRS; choose another with --crs")

    def _open(self, memory: MemoryFile, shape: tuple[int, ...], **options: Any) -> DatasetWriter:
        options |= {"tiled": True, "blockysize": self._tile[0], "blockxsize": self._tile[1]}
        options |= self._codec | {"endianness": "little", "dtype": self._band.dtype}
        if "gcps" not in options:
            options.setdefault("transform", _PLACEHOLDER)
        return memory.open("GTiff", shape[1], shape[0], 1, **options)
