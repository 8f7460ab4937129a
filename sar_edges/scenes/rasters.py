"""Any raster that GDAL reads."""

import math
import os
import re
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, cached_property

import numpy as np
import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.env import ensure_env, get_gdal_config, set_gdal_config
from rasterio.errors import CRSError, NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader

from sar_edges.errors import InputError
from sar_edges.scenes.bands import Band
from sar_edges.scenes.borders import limits_for_crop, without_dark_border
from sar_edges.scenes.channels import polarisation_of, scene_of_bands
from sar_edges.scenes.dimap import label_from_tiff
from sar_edges.scenes.earth import LONLAT
from sar_edges.scenes.geolocation import ControlPoint, Geolocation, from_control_points, lattice
from sar_edges.scenes.options import ReadOptions
from sar_edges.scenes.paths import base_name, is_remote
from sar_edges.scenes.scale import producer_convention
from sar_edges.scenes.scene import MAX_BANDS, Scene, check_size, parse_time, whole
from sar_edges.window import Window

CACHE_BYTES = 64 * 2**20
MAX_BLOCK_PIXELS = 2**28
_GDAL_ERRORS = (CPLE_BaseError, RasterioError, CRSError, UnicodeError)
_CHIP_PIXELS = 2**19  # a raster this small is decoded once and kept
# By default these drivers make up the missing part of a truncated file.
_STRICT = {
    "PNG": {"GDAL_PNG_WHOLE_IMAGE_OPTIM": False},
    "JPEG": {"GDAL_ERROR_ON_LIBJPEG_WARNING": True},
}
_START_TAGS = ("ZERO_DOPPLER_START_TIME", "ACQUISITION_START_TIME", "start_datetime", "datetime")
_END_TAGS = ("ZERO_DOPPLER_END_TIME", "ACQUISITION_STOP_TIME", "end_datetime")


@cache
def _bound_cache() -> None:
    """GDAL would fill 5% of the machine's memory with blocks that are never read again."""
    if "GDAL_CACHEMAX" not in os.environ:
        set_gdal_config("GDAL_CACHEMAX", min(CACHE_BYTES, get_gdal_config("GDAL_CACHEMAX")))


def open_dataset(path: str, resources: ExitStack) -> DatasetReader:
    """Open a raster until `resources` closes, or say why it is not one."""
    _bound_cache()
    # Sidecars are still found, but a folder of thousands is not listed for each chip in it.
    listing = os.environ.get("GDAL_DISABLE_READDIR_ON_OPEN", "TRUE")
    try:
        with (
            rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN=listing, **_STRICT["PNG"]),
            warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
        ):
            dataset = rasterio.open(path if is_remote(path) else os.path.abspath(path))
    except _GDAL_ERRORS as error:
        raise InputError(f"{path} is not a raster that GDAL can read: {error}") from error
    resources.callback(dataset.close)
    check_size(path, dataset.shape)
    if any(rows * cols > MAX_BLOCK_PIXELS for rows, cols in dataset.block_shapes):
        raise InputError(f"{path} is stored in blocks too large to read; rewrite it with tiles")
    if dataset.count > MAX_BANDS:
        raise InputError(f"{path} claims {dataset.count} bands; the limit is {MAX_BANDS}")
    if dataset.driver == "ENVI" and os.path.isfile(path):  # GDAL would read zeros past its end
        needed = math.prod(dataset.shape) * sum(np.dtype(each).itemsize for each in dataset.dtypes)
        if (
            os.path.getsize(path) < needed
            and dataset.tags(ns="ENVI").get("file_compression") != "1"
        ):
            raise InputError(f"{path} is truncated: its header calls for {needed:,} bytes")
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
        band.block_rows = dataset.block_shapes[0][0]
        band.convention = producer_convention(name, tags, dtype)
        bands.append(band)
    return bands


class _Reader:
    """Windows of one band, with GDAL's failures turned into ours."""

    def __init__(self, dataset: DatasetReader, index: int) -> None:
        self.dataset, self.index = dataset, index
        self.settings = _STRICT.get(dataset.driver, {})
        self.is_chip = math.prod(dataset.shape) * dataset.count <= _CHIP_PIXELS

    def __call__(self, window: Window) -> np.ndarray:
        return self._chip[window.slices] if self.is_chip else self._read(self.dataset.read, window)

    def mask(self, window: Window) -> np.ndarray:
        return self._read(self.dataset.read_masks, window) != 0

    @cached_property
    def _chip(self) -> np.ndarray:
        return self._read(self.dataset.read, whole(self.dataset.shape))

    def _read(self, read: Callable[..., np.ndarray], window: Window) -> np.ndarray:
        try:
            with rasterio.Env(**self.settings):  # also keeps GDAL from printing its errors
                return read(self.index, window=rasterio.windows.Window(*window))
        except _GDAL_ERRORS as error:
            raise InputError(
                f"{self.dataset.name} is truncated or damaged; fetch or write it again "
                f"({error.__cause__ or error})"
            ) from error


def source_files(dataset: DatasetReader) -> tuple[str, ...]:
    """The files behind a dataset. GDAL's own list stops at a VRT inside a VRT."""
    found = dict.fromkeys(dataset.files)
    nested = dataset.files[1:] if dataset.driver == "VRT" else []
    for name in nested:  # grows as it is walked
        if name.lower().endswith(".vrt"):
            with ExitStack() as resources:
                inner = open_dataset(name, resources).files
            inner = [each if is_remote(each) else os.path.realpath(each) for each in inner]
            nested += [each for each in inner if each not in found]
            found |= dict.fromkeys(inner)
    return tuple(re.sub(r"^/vsisubfile/[\d_]+,|^/vsigzip/", "", name) for name in found)


def crs_text(crs: CRS | None) -> str | None:
    """A CRS as an authority's code where it has one, else as WKT."""
    return _crs_text(crs.to_wkt()) if crs else None


@cache
def _crs_text(wkt: str) -> str:
    authority = CRS.from_wkt(wkt).to_authority(confidence_threshold=100)
    return ":".join(authority) if authority else wkt


def raster_geolocation(dataset: DatasetReader) -> Geolocation | None:
    """By the transform, else the GCPs, else the RPCs at their mean height."""
    gcps, gcp_crs = dataset.gcps
    transform = dataset.transform
    if not (transform.is_identity or transform.is_degenerate) and (dataset.crs or not gcps):
        return Geolocation.from_transform(crs_text(dataset.crs), transform)
    points = [ControlPoint(p.row, p.col, p.x, p.y, p.z or 0.0) for p in gcps]
    if points or not (rpcs := dataset.rpcs):
        return from_control_points(crs_text(gcp_crs), points)
    rows, cols = (axis.ravel() for axis in lattice(whole(dataset.shape), 11))
    heights = np.full(rows.shape, rpcs.height_off)
    lon, lat = rasterio.transform.xy(rpcs, rows, cols, heights, offset="ul")
    return from_control_points(LONLAT, np.column_stack([rows, cols, lon, lat, heights]))


@ensure_env
def open_raster(path: str, options: ReadOptions, resources: ExitStack) -> Scene:
    """The scene of a plain raster, or of the images in a container such as netCDF."""
    try:
        return _open_raster(path, options, resources)
    except _GDAL_ERRORS as error:
        raise InputError(f"{path} has damaged metadata; write it again ({error})") from error


def _open_raster(path: str, options: ReadOptions, resources: ExitStack) -> Scene:
    dataset = open_dataset(path, resources)
    if dataset.count:
        bands = raster_bands(dataset)
    else:
        parts = [open_dataset(name, resources) for name in _images_in(path, dataset.subdatasets)]
        dataset, bands = parts[0], [band for part in parts for band in raster_bands(part)]
    if dataset.driver == "GTiff" and not is_remote(path):
        label_from_tiff(path, bands)
    colour = dataset.colorinterp[:3] == (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
    if dataset.colorinterp[0] == ColorInterp.palette:
        bands, colour = _through_palette(bands[0], dataset.colormap(1)), True
    scene = scene_of_bands(path, dataset.driver, bands, options, colour)
    tags = dataset.tags()
    if limits := limits_for_crop(tags, dataset.dtypes[0]):
        scene.readers = [without_dark_border(each, scene.shape, limits) for each in scene.readers]
    scene.geolocation = raster_geolocation(dataset)
    scene.files = source_files(dataset)
    scene.start_time, scene.end_time = (
        parse_time(next((tags[key] for key in keys if key in tags), None))
        for keys in (_START_TAGS, _END_TAGS)
    )
    return scene


def _images_in(path: str, subdatasets: list[str]) -> list[str]:
    """A container's only image, or its one image for each polarisation."""
    pols = {name: polarisation_of(name.rpartition(":")[2]) for name in subdatasets}
    named = [name for name in subdatasets if pols[name]]
    if len(subdatasets) == 1 or (named and len(named) == len({pols[name] for name in named})):
        return named or subdatasets
    choices = f"; give one of these as the input: {', '.join(subdatasets[:20])}"
    raise InputError(f"{path} holds {len(subdatasets)} images{choices if subdatasets else ''}")


def _through_palette(indices: Band, palette: dict[int, tuple[int, ...]]) -> list[Band]:
    table = np.array([palette[index][:3] for index in range(len(palette))], np.uint8)

    def mask(window: Window) -> np.ndarray:
        return indices.values(window)[1]

    def band(colours: np.ndarray) -> Band:
        def read(window: Window) -> np.ndarray:
            return colours.take(indices.read(window), mode="clip")

        return Band(read, indices.shape, table.dtype, mask=mask)

    return [band(colours) for colours in table.T]
