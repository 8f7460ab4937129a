"""Any raster that GDAL reads."""

import math
import os
import re
import struct
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime
from functools import cache, cached_property, partial
from threading import Lock
from typing import Any

import numpy as np
import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.env import ensure_env, get_gdal_config, set_gdal_config
from rasterio.errors import CRSError, NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader
from rasterio.rpc import RPC

from sar_edges.errors import InputError
from sar_edges.scenes import iceye
from sar_edges.scenes.band_names import choose_images, polarisation_of
from sar_edges.scenes.bands import Band
from sar_edges.scenes.borders import limits_for_crop, without_dark_border
from sar_edges.scenes.channels import scene_of_bands
from sar_edges.scenes.chunks import DECODING_THREADS
from sar_edges.scenes.dimap import label_from_tiff
from sar_edges.scenes.earth import LONLAT
from sar_edges.scenes.geolocation import ControlPoint, Geolocation, from_control_points, lattice
from sar_edges.scenes.options import ReadOptions
from sar_edges.scenes.paths import base_name, is_remote, plain_path
from sar_edges.scenes.scale import producer_convention
from sar_edges.scenes.scene import MAX_BANDS, Scene, check_size, full_window, parse_time
from sar_edges.scenes.stacked_bursts import burst_by_burst
from sar_edges.scenes.tiff import TIE_POINTS, StripLayout, TiffFile, plain_layouts, read_plain
from sar_edges.scenes.vsi import open_bytes, vsi_path
from sar_edges.window import Window

CACHE_BYTES = 64 * 2**20
MAX_BLOCK_PIXELS = 2**28
_GDAL_ERRORS = (CPLE_BaseError, RasterioError, CRSError, UnicodeError)
_GDAL_SYNTAX = '"{}<'  # in the name of a subdataset, an archive or a VRT
_PLAIN_DTYPES = {
    "uint8": "u1", "uint16": "u2", "int16": "i2", "uint32": "u4", "int32": "i4", "float32": "f4",
    "float64": "f8", "complex_int16": "i2,i2", "complex64": "c8", "complex128": "c16",
}  # fmt: skip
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


def gdal_name(path: str, resources: ExitStack) -> str:
    """A name by which GDAL reaches exactly this file, for as long as `resources` is open."""
    if is_remote(path):
        return vsi_path(path)
    return resources.enter_context(plain_path(path, _GDAL_SYNTAX))


class Raster:
    """A raster that is open until `resources` closes. `location` is its name for GDAL."""

    def __init__(self, path: str, resources: ExitStack, location: str | None = None) -> None:
        self.path, self.resources = path, resources
        self.location, self.lock = location or path, Lock()  # GDAL's datasets are not thread-safe
        self.dataset = open_dataset(path, resources, location)

    @cached_property
    def tiff(self) -> TiffFile | None:
        return _tiff_file(self.dataset, self.resources)

    @cached_property
    def layouts(self) -> list[StripLayout]:
        """Where each band lies in the file, if it can be read without GDAL."""
        dataset = self.dataset
        if not (self.tiff and dataset.count and dataset.dtypes[0] in _PLAIN_DTYPES):
            return []
        dtype = np.dtype(_PLAIN_DTYPES[dataset.dtypes[0]])
        return plain_layouts(self.tiff, dataset.shape, dataset.count, dtype)

    def bands(self) -> list[Band]:
        """The bands, with their nodata, masks, scales and units."""
        dataset = self.dataset
        tags, name = dataset.tags(), base_name(self.path)
        too_large = any(rows * cols > MAX_BLOCK_PIXELS for rows, cols in dataset.block_shapes)
        if too_large and not self.layouts:
            raise InputError(
                f"{self.path} is stored in blocks too large to read; rewrite it with tiles"
            )
        columns = zip(
            dataset.indexes, dataset.dtypes, dataset.descriptions, dataset.units,
            dataset.nodatavals, dataset.scales, dataset.offsets, dataset.mask_flag_enums,
            strict=True,
        )  # fmt: skip
        bands = []
        for index, stored, description, unit, nodata, gain, offset, flags in columns:
            dtype = np.dtype(_PLAIN_DTYPES.get(stored, stored))
            own = {key.lower(): value for key, value in (tags | dataset.tags(index)).items()}
            pol = own.get("polarization") or own.get("polarimetric_interp")
            label = description or own.get("long_name") or pol
            if dataset.count == 1 and not polarisation_of(label or ""):
                label = f"{label or ''} {polarisation_of(name) or ''}".strip()
            unit = unit or own.get("units") or own.get("unit")
            read = _Reader(self, index)
            band = Band(read, dataset.shape, dtype, label or "", unit or "", nodata, gain, offset)
            # A nodata mask is made from the values instead: GDAL's tests only the real part.
            band.mask = None if {MaskFlags.all_valid, MaskFlags.nodata} & set(flags) else read.mask
            band.convention = producer_convention(name, tags, dtype)
            band.block_rows = dataset.block_shapes[0][0]
            if (too_large or not is_remote(self.location)) and self.layouts and self.tiff:
                band.read = partial(read_plain, self.path, self.tiff, self.layouts[index - 1])
                band.block_rows = 1
            bands.append(band)
        return bands

    def files(self) -> tuple[str, ...]:
        """The files behind it. GDAL's own list stops at a VRT inside a VRT."""
        found = dict.fromkeys(self.dataset.files)
        nested = self.dataset.files[1:] if self.dataset.driver == "VRT" else []
        for name in nested:  # grows as it is walked
            if name.lower().endswith(".vrt"):
                with ExitStack() as resources:
                    inner = Raster(name, resources).dataset.files
                    inner = [each if is_remote(each) else os.path.realpath(each) for each in inner]
                nested += [each for each in inner if each not in found]
                found |= dict.fromkeys(inner)
        names = [re.sub(r"^/vsisubfile/[\d_]+,|^/vsigzip/", "", name) for name in found]
        return tuple(name if is_remote(name) else os.path.realpath(name) for name in names)


def _tiff_file(dataset: DatasetReader, resources: ExitStack) -> TiffFile | None:
    """The tags of a TIFF, unless it is one of several images in its file."""
    if dataset.driver != "GTiff":
        return None
    try:
        return TiffFile(resources.enter_context(open_bytes(dataset.name)))
    except (OSError, struct.error):
        return None


def open_dataset(path: str, resources: ExitStack, location: str | None = None) -> DatasetReader:
    """Open a raster until `resources` closes, or say why it is not one."""
    location = location or path
    _bound_cache()
    # Sidecars are still found, but a folder of thousands is not listed for each chip in it.
    listing = os.environ.get("GDAL_DISABLE_READDIR_ON_OPEN", "TRUE")
    threads = os.environ.get("GDAL_NUM_THREADS", str(DECODING_THREADS.get()))
    try:
        with (
            rasterio.Env(
                GDAL_DISABLE_READDIR_ON_OPEN=listing, GDAL_NUM_THREADS=threads, **_STRICT["PNG"]
            ),
            warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
        ):
            in_cloud = re.match(r"(s3|gs|az|oss)://", location)  # rasterio finds its credentials
            dataset = rasterio.open(location if in_cloud else gdal_name(location, resources))
    except _GDAL_ERRORS as error:
        raise InputError(f"{path} is not a raster that GDAL can read: {error}") from error
    resources.callback(dataset.close)
    check_size(path, dataset.shape)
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


class _Reader:
    """Windows of one band, with GDAL's failures turned into ours."""

    def __init__(self, raster: Raster, index: int) -> None:
        dataset, self.lock = raster.dataset, raster.lock
        self.path, self.dataset, self.index = raster.path, dataset, index
        self.settings = _STRICT.get(dataset.driver, {})
        self.is_chip = math.prod(dataset.shape) * dataset.count <= _CHIP_PIXELS

    def __call__(self, window: Window) -> np.ndarray:
        return self._chip[window.slices] if self.is_chip else self._read(self.dataset.read, window)

    def mask(self, window: Window) -> np.ndarray:
        return self._read(self.dataset.read_masks, window) != 0

    @cached_property
    def _chip(self) -> np.ndarray:
        return self._read(self.dataset.read, full_window(self.dataset.shape))

    def _read(self, read: Callable[..., np.ndarray], window: Window) -> np.ndarray:
        try:
            with self.lock, rasterio.Env(**self.settings):  # keeps GDAL from printing its errors
                return read(self.index, window=rasterio.windows.Window(*window))
        except _GDAL_ERRORS as error:
            raise InputError(
                f"{self.path} is truncated or damaged; fetch or write it again "
                f"({error.__cause__ or error})"
            ) from error


def crs_text(crs: CRS | None) -> str | None:
    """A CRS as an authority's code where it has one, else as WKT."""
    return wkt_text(crs.to_wkt()) if crs else None


@cache
def wkt_text(wkt: str) -> str:
    """The same for a CRS that is given as WKT."""
    authority = CRS.from_wkt(wkt).to_authority(confidence_threshold=100)
    return ":".join(authority) if authority else wkt


def raster_geolocation(dataset: DatasetReader) -> Geolocation | None:
    """By the transform, else the GCPs, else the RPCs at their mean height."""
    (gcps, gcp_crs), transform = dataset.gcps, dataset.transform
    if not (transform.is_identity or transform.is_degenerate) and (dataset.crs or not gcps):
        return _by_tie_points(dataset) or Geolocation.from_transform(
            crs_text(dataset.crs), transform
        )
    points = [ControlPoint(p.row, p.col, p.x, p.y, p.z or 0.0) for p in gcps]
    if points or not (rpcs := dataset.rpcs):
        return from_control_points(crs_text(gcp_crs), points)
    return from_rpcs(rpcs, dataset.shape)


def _by_tie_points(dataset: DatasetReader) -> Geolocation | None:
    """SNAP adds a pixel scale to its tie points, and GDAL then reads only the first of them."""
    with ExitStack() as resources:
        tags = _tiff_file(dataset, resources)
        numbers = tags.values(TIE_POINTS) if tags else np.empty(0)
    if len(numbers) < 18 or len(numbers) % 6:
        return None
    cols, rows, _, x, y, z = numbers.reshape(-1, 6).T.astype(float)
    if dataset.tags().get("AREA_OR_POINT") == "Point":
        cols, rows = cols + 0.5, rows + 0.5
    a, b, c, d, e, f = (~dataset.transform)[:6]
    if np.hypot(a * x + b * y + c - cols, d * x + e * y + f - rows).max() < 0.5:
        return None
    in_degrees = np.abs(x).max() <= 360 and np.abs(y).max() <= 90
    crs = crs_text(dataset.crs) or (LONLAT if in_degrees else None)
    return from_control_points(crs, np.column_stack([rows, cols, x, y, z]))


def from_rpcs(rpcs: RPC, shape: tuple[int, int], height: float | None = None) -> Geolocation | None:
    """From rational polynomial coefficients, at the ground's height or else their mean one."""
    rows, cols = (axis.ravel() for axis in lattice(full_window(shape), 11))
    heights = np.full(rows.shape, rpcs.height_off if height is None else height)
    lon, lat = rasterio.transform.xy(rpcs, rows, cols, heights, offset="ul")
    return from_control_points(LONLAT, np.column_stack([rows, cols, lon, lat, heights]))


def acquisition_times(tags: dict[str, Any]) -> tuple[datetime | None, datetime | None]:
    """When imaging started and ended, by whichever tags a producer uses."""
    start, end = (
        parse_time(next((str(tags[key]) for key in keys if key in tags), None))
        for keys in (_START_TAGS, _END_TAGS)
    )
    return start, end


@ensure_env
def open_raster(path: str, options: ReadOptions, resources: ExitStack) -> Scene | None:
    """The scene of a plain raster, or of the images in a container; None for netCDF and Zarr."""
    try:
        return _open_raster(path, options, resources)
    except _GDAL_ERRORS as error:
        raise InputError(f"{path} has damaged metadata; write it again ({error})") from error


def _open_raster(path: str, options: ReadOptions, resources: ExitStack) -> Scene | None:
    raster = Raster(path, resources)
    if raster.dataset.driver in ("netCDF", "Zarr"):
        return None
    raster, bands = (raster, raster.bands()) if raster.dataset.count else _contents(raster)
    dataset, tags = raster.dataset, raster.dataset.tags()
    if raster.tiff:
        label_from_tiff(path, raster.tiff, bands)
    if iceye.TAG in tags:
        bands = iceye.decoded(path, tags[iceye.TAG], bands)
    colour = dataset.colorinterp[:3] == (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
    if dataset.colorinterp[0] == ColorInterp.palette:
        bands, colour = _through_palette(bands[0], dataset.colormap(1)), True
    scene = scene_of_bands(path, dataset.driver, bands, options, colour)
    limits = limits_for_crop(base_name(path), tags, dataset.dtypes[0])
    if limits and options.nodata != "null" and not options.optical:
        scene.readers = [without_dark_border(each, scene.shape, limits) for each in scene.readers]
    scene.geolocation, scene.files = raster_geolocation(dataset), raster.files()
    if scene.geolocation and scene.is_complex:
        scene.geolocation = burst_by_burst(scene.geolocation)
    scene.start_time, scene.end_time = acquisition_times(tags)
    return scene


def _contents(container: Raster) -> tuple[Raster, list[Band]]:
    """The first of the images in a container that make up a scene, and the bands of them all."""
    listed = container.dataset.tags(ns="SUBDATASETS")
    names = {
        name: re.split("[:/]", name)[-1] for key, name in listed.items() if key.endswith("_NAME")
    }
    parts = [Raster(container.path, container.resources, name) for name in choose_images(names)]
    if len({part.dataset.shape for part in parts}) != 1:
        choices = f"; give one of these as the input: {', '.join(list(names)[:20])}"
        raise InputError(f"{container.path} holds {len(names)} images{choices if names else ''}")
    bands = [replace(band, name=names[part.location]) for part in parts for band in part.bands()]
    return parts[0], bands


def _through_palette(indices: Band, palette: dict[int, tuple[int, ...]]) -> list[Band]:
    table = np.array([palette[index][:3] for index in range(len(palette))], np.uint8)

    def mask(window: Window) -> np.ndarray:
        return indices.values(window)[1]

    def band(colours: np.ndarray) -> Band:
        def read(window: Window) -> np.ndarray:
            return colours.take(indices.read(window), mode="clip")

        return Band(read, indices.shape, table.dtype, mask=mask)

    return [band(colours) for colours in table.T]
