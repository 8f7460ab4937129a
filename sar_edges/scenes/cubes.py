"""netCDF and Zarr: variables as bands, with a band for each step along their other axes."""

import itertools
import math
import os
import re
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
from affine import Affine
from rasterio.crs import CRS
from rasterio.env import ensure_env
from rasterio.errors import CRSError

from sar_edges.errors import InputError
from sar_edges.scenes.axes import image_axes
from sar_edges.scenes.band_names import choose_images
from sar_edges.scenes.bands import Band
from sar_edges.scenes.channels import scene_of_bands
from sar_edges.scenes.earth import LONLAT
from sar_edges.scenes.geolocation import Geolocation, from_centres
from sar_edges.scenes.multidim import Array, Store
from sar_edges.scenes.options import ReadOptions
from sar_edges.scenes.paths import VARIABLE, is_remote
from sar_edges.scenes.rasters import acquisition_times, crs_text, gdal_name
from sar_edges.scenes.scene import MAX_BANDS, Scene, check_size
from sar_edges.window import Window

_MAX_PIECE_ROWS = 128  # chunks are kept, so a tall one need not be converted at once


@ensure_env
def open_cube(path: str, options: ReadOptions, resources: ExitStack) -> Scene:
    """The scene of a file or folder, or of one variable of it, as in NETCDF:"a.nc":VV."""
    given = VARIABLE.fullmatch(path) if is_remote(path) else None
    location = given["quoted"] or given["bare"] if given else path
    store = Store(path, gdal_name(location, resources), resources)
    arrays = _images(store, location, given["variable"] if given else None)
    _check_length(store, location)
    first = arrays[0]
    shape = tuple(first.shape[axis] for axis in _axes(first))
    check_size(path, (shape[0], shape[1]))
    if sum(math.prod(each.shape) for each in arrays) > MAX_BANDS * math.prod(shape):
        raise InputError(f"{path} has more than {MAX_BANDS} bands; select some of them first")
    try:
        located, bottom_up = _geolocation(first)
        bands = [band for array in arrays for band in _bands(array)]
    except (ValueError, TypeError, CRSError) as error:
        raise InputError(f"{path} has damaged metadata; write it again ({error})") from error
    bands = [_flipped(band) for band in bands] if bottom_up else bands
    scene = scene_of_bands(path, store.driver, bands, options)
    scene.geolocation, scene.files = located, (location,)
    scene.start_time, scene.end_time = acquisition_times(store.attributes | first.attributes)
    return scene


def _check_length(store: Store, location: str) -> None:
    """The netCDF library would read zeros past the end of a classic file, which is uncompressed."""
    if os.path.isfile(location):
        with open(location, "rb") as file:
            is_classic = file.read(3) == b"CDF"
        needed = sum(
            math.prod(a.shape) * a.dtype.itemsize for a in store.arrays.values() if a.dtype
        )
        if is_classic and os.path.getsize(location) < needed:
            raise InputError(f"{location} is truncated: its header calls for {needed:,} bytes")


def _images(store: Store, location: str, wanted: str | None) -> list[Array]:
    """The variables to read, all on one grid."""
    images = {
        path: array
        for path, array in store.arrays.items()
        if array.dtype and len(array.shape) > 1 and all(array.shape)
    }
    if wanted and (path := f"/{wanted.lstrip('/')}") in images:
        return [images[path]]
    names = {path: _name(array) for path, array in images.items()}
    chosen = [] if wanted else [images[path] for path in choose_images(names)]
    if len({tuple(each.shape[axis] for axis in _axes(each)) for each in chosen}) == 1:
        return chosen
    choices = ", ".join(f'{store.driver.upper()}:"{location}":{path}' for path in list(images)[:20])
    if not images:
        advice = "; if it is Zarr 3, write it with zarr_format=2" * (store.driver == "Zarr")
        raise InputError(f"{store.name} holds no image that GDAL can read{advice}")
    fault = f"has no image {wanted}" if wanted else f"holds {len(images)} images"
    raise InputError(f"{location} {fault}; give one of these as the input: {choices}")


def _name(array: Array) -> str:
    """What a variable is called. GDAL's own are Band1 and so on, with the name in an attribute."""
    own = "" if re.fullmatch(r"Band\d+|__xarray.*", array.name) else array.name
    long_name = array.attributes.get("long_name")
    is_named = isinstance(long_name, str) and not long_name.startswith("GDAL Band")
    return own or (str(long_name) if is_named else "")


def _coordinate(array: Array, axis: int) -> Array | None:
    found = array.store.arrays.get(array.axes[axis])
    return found if found and found.shape == (array.shape[axis],) else None


def _axes(array: Array) -> tuple[int, int]:
    names = []
    for axis, path in enumerate(array.axes):
        attributes = found.attributes if (found := _coordinate(array, axis)) else {}
        names.append([path.rpartition("/")[2], *map(attributes.get, ("axis", "standard_name"))])
    return image_axes(names, array.shape)


def _bands(array: Array) -> list[Band]:
    (down, across), info, attributes = _axes(array), array.info, array.attributes
    others = [axis for axis in range(len(array.shape)) if axis not in (down, across)]
    labels = [found.labels() if (found := _coordinate(array, axis)) else [] for axis in others]
    nodata = info.get("nodata_value", attributes.get("nodata"))
    long_name = str(attributes.get("long_name", "")).partition("GDAL Band")[0]

    def band(steps: tuple[int, ...]) -> Band:
        def read(window: Window) -> np.ndarray:
            box = {axis: (step, 1) for axis, step in zip(others, steps, strict=True)}
            box |= {down: (window.row, window.height), across: (window.col, window.width)}
            values = array.read(*zip(*(box[axis] for axis in sorted(box)), strict=True))
            return np.moveaxis(values, (down, across), (-2, -1)).reshape(window.shape)

        words = [each[step] for each, step in zip(labels, steps, strict=True) if each]
        assert array.dtype is not None
        return Band(
            read,
            (array.shape[down], array.shape[across]),
            array.dtype,
            name=" ".join([*words, _name(array)]).strip(),
            title=long_name,
            unit=str(info.get("unit") or attributes.get("units", "")),
            nodata=float(nodata) if isinstance(nodata, int | float | str) else None,
            gain=float(info.get("scale", 1)),
            offset=float(info.get("offset", 0)),
            block_rows=min(array.block[down], _MAX_PIECE_ROWS) if array.block else 1,
        )

    return [band(steps) for steps in itertools.product(*(range(array.shape[i]) for i in others))]


def _flipped(band: Band) -> Band:
    def read(window: Window) -> np.ndarray:
        return band.read(window._replace(row=band.shape[0] - window.row - window.height))[::-1]

    return replace(band, read=read)


def _geolocation(array: Array) -> tuple[Geolocation | None, bool]:
    """Where an image lies once it is north-up, and whether its rows must be reversed for that."""
    group, named = (
        array.path.rpartition("/")[0],
        array.attributes.get("grid_mapping", "spatial_ref"),
    )
    mapping = array.store.arrays.get(f"{group}/{named}")
    described = mapping.attributes if mapping else {}
    wkt = array.info.get("srs", {}).get("wkt") or described.get("crs_wkt")
    crs = CRS.from_user_input(text) if (text := wkt or described.get("spatial_ref")) else None
    y, x = (_coordinate(array, axis) for axis in _axes(array))
    if not (x and y and x.dtype and y.dtype):
        bottom_up = "GDAL" in array.store.attributes  # as GDAL writes by default
        if numbers := described.get("GeoTransform"):
            transform = Affine.from_gdal(*map(float, numbers.split()))
            return Geolocation.from_transform(crs_text(crs), transform), bottom_up
        return None, bottom_up
    metres = 1000 if x.info.get("unit") == "km" and crs and crs.linear_units == "metre" else 1
    ys, xs = (
        (
            each.read([0], each.shape) * np.float64(each.info.get("scale", 1))
            + each.info.get("offset", 0)
        )
        * metres
        for each in (y, x)
    )
    in_degrees = x.name.lower() in ("lon", "longitude") or "east" in x.info.get("unit", "")
    text = crs_text(crs) or (LONLAT if in_degrees else None)
    bottom_up = bool(ys[0] < ys[-1] and (text or "GDAL" in array.store.attributes))
    return from_centres(text, xs, ys[::-1] if bottom_up else ys), bottom_up
