"""Any raster that GDAL reads."""

import os
import warnings
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import cache

import numpy as np
import rasterio
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.env import get_gdal_config, set_gdal_config
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader

from sar_edges.errors import InputError
from sar_edges.scenes.bands import Band
from sar_edges.scenes.channels import polarisation_of, scene_of_bands
from sar_edges.scenes.geolocation import ControlPoint, Geolocation, from_control_points
from sar_edges.scenes.options import ReadOptions
from sar_edges.scenes.paths import base_name
from sar_edges.scenes.scale import producer_convention
from sar_edges.scenes.scene import Scene, check_size
from sar_edges.window import Window

CACHE_BYTES = 128 * 2**20
MAX_BLOCK_PIXELS = 2**29


@cache
def _bound_cache() -> None:
    """GDAL would fill 5% of the machine's memory with blocks that are never read again."""
    if "GDAL_CACHEMAX" not in os.environ:
        set_gdal_config("GDAL_CACHEMAX", min(CACHE_BYTES, get_gdal_config("GDAL_CACHEMAX")))


def open_dataset(path: str, resources: ExitStack) -> DatasetReader:
    """Open a raster until `resources` closes, or say why it is not one."""
    _bound_cache()
    try:
        with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
            dataset = rasterio.open(path)
    except (RasterioError, UnicodeError) as error:
        raise InputError(f"{path} is not a raster that GDAL can read: {error}") from error
    resources.callback(dataset.close)
    check_size(path, dataset.shape)
    if any(rows * cols > MAX_BLOCK_PIXELS for rows, cols in dataset.block_shapes):
        raise InputError(f"{path} is stored in blocks too large to read; rewrite it with tiles")
    return dataset


def raster_bands(dataset: DatasetReader) -> list[Band]:
    """A dataset's bands, with their nodata, masks, scales and units."""
    tags, name = dataset.tags(), base_name(dataset.name)
    columns = zip(
        dataset.indexes, dataset.dtypes, dataset.descriptions, dataset.units, dataset.nodatavals,
        dataset.scales, dataset.offsets, dataset.mask_flag_enums, strict=True,
    )  # fmt: skip
    bands = []
    for index, stored, description, unit, nodata, gain, offset, flags in columns:
        dtype = np.dtype("complex64" if stored == "complex_int16" else stored)
        own = {key.lower(): value for key, value in (tags | dataset.tags(index)).items()}
        pol = own.get("polarization") or own.get("polarimetric_interp")
        label = description or own.get("long_name") or pol or own.get("netcdf_varname")
        if dataset.count == 1 and not polarisation_of(label or ""):
            label = f"{label or ''} {polarisation_of(name) or ''}".strip()
        unit = unit or own.get("units") or own.get("unit")
        read = _Reader(dataset, index)
        # A nodata mask is made from the values instead: GDAL's tests only the real part.
        masked = not {MaskFlags.all_valid, MaskFlags.nodata} & set(flags)
        band = Band(read, dataset.shape, dtype, label or "", unit or "", nodata, gain, offset)
        band.mask = read.mask if masked else None
        band.convention = producer_convention(name, tags, dtype)
        bands.append(band)
    return bands


class _Reader:
    """Windows of one band, with GDAL's failures turned into ours."""

    def __init__(self, dataset: DatasetReader, index: int) -> None:
        self.dataset, self.index = dataset, index

    def __call__(self, window: Window, masks: bool = False) -> np.ndarray:
        read = self.dataset.read_masks if masks else self.dataset.read
        try:
            with rasterio.Env():  # or GDAL prints its errors, in threads other than the opener
                return read(self.index, window=rasterio.windows.Window(*window))
        except RasterioError as error:
            raise InputError(
                f"{self.dataset.name} is truncated or damaged; fetch or write it again "
                f"({error.__cause__ or error})"
            ) from error

    def mask(self, window: Window) -> np.ndarray:
        return self(window, masks=True) != 0


def crs_text(crs: CRS | None) -> str | None:
    """A CRS as an authority's code where it has one, else as WKT."""
    return _crs_text(crs.to_wkt()) if crs else None


@cache
def _crs_text(wkt: str) -> str:
    authority = CRS.from_wkt(wkt).to_authority(confidence_threshold=100)
    return ":".join(authority) if authority else wkt


def raster_geolocation(dataset: DatasetReader) -> Geolocation | None:
    """By the transform, else the GCPs."""
    gcps, gcp_crs = dataset.gcps
    transform = dataset.transform
    if not (transform.is_identity or transform.is_degenerate) and (dataset.crs or not gcps):
        return Geolocation.from_transform(crs_text(dataset.crs), transform)
    points = [ControlPoint(p.row, p.col, p.x, p.y, p.z or 0.0) for p in gcps]
    return from_control_points(crs_text(gcp_crs), points) if points else None


def parse_time(text: str | None) -> datetime | None:
    """An ISO 8601 time, in UTC unless it says otherwise; None if it is not one."""
    try:
        time = datetime.fromisoformat((text or "").strip())
    except ValueError:
        return None
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


def open_raster(path: str, options: ReadOptions, resources: ExitStack) -> Scene:
    """The scene of a plain raster."""
    dataset = open_dataset(path, resources)
    colour = dataset.colorinterp[:3] == (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
    scene = scene_of_bands(path, dataset.driver, raster_bands(dataset), options, colour)
    scene.geolocation = raster_geolocation(dataset)
    scene.files = tuple(dataset.files)
    return scene
