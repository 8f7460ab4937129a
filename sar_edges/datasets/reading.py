"""Decoding photographs, from files or from a pack."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import Protocol

import numpy as np
from PIL import Image, ImageOps

from sar_edges.errors import InputError

LUMA = (0.2989, 0.587, 0.114)
BITS_SUFFIX = ".bits"  # binary annotations, as a pack holds them
SUFFIXES = {
    ".jpg", ".jpeg", ".png", ".bmp", ".pgm", ".ppm", ".webp", ".tif", ".tiff", ".npy", ".mat",
}  # fmt: skip
TIFF_SUFFIXES = (".tif", ".tiff")
VECTOR_SUFFIXES = (".gpkg", ".geojson", ".shp", ".fgb", ".kml")
MAX_RASTER_PIXELS = 1 << 26
_SAR_HINT = 'SAR rasters train with data.kind = "rasters"'


class File(Protocol):
    """A path, or a member of a pack."""

    @property
    def suffix(self) -> str: ...

    def read_bytes(self) -> bytes: ...


def read_image(file: File) -> np.ndarray:
    """A photograph as uint8 RGB, (H, W, 3). Deeper images are scaled by their largest value."""
    with decoding(file, "an image") as stream:
        pixels = np.nan_to_num(read_pixels(stream, file.suffix))
        if pixels.dtype != np.uint8:
            if pixels.min() < 0:
                raise ValueError(f"it has negative values; {_SAR_HINT}")
            pixels = (pixels * (255 / (float(pixels.max()) or 1))).round()
        return np.broadcast_to(pixels, (*pixels.shape[:2], 3)).astype(np.uint8)


def to_grey(image: np.ndarray) -> np.ndarray:
    """The float32 luminance of an RGB image, which the papers take for amplitude."""
    return image @ np.array(LUMA, np.float32)


@contextmanager
def decoding(file: File, kind: str) -> Iterator[BytesIO]:
    """A file's bytes. Any failure to decode them becomes an error that names the file."""
    stream = BytesIO(file.read_bytes())
    try:
        yield stream
    except InputError:
        raise
    except Exception as error:  # the decoders raise a dozen unrelated types
        cause = "unknown format" if isinstance(error, Image.UnidentifiedImageError) else error
        raise InputError(f"{file} cannot be read as {kind} ({cause})") from error


def read_pixels(stream: BytesIO, suffix: str, mode: str = "RGB") -> np.ndarray:
    """Pixels as (H, W, channels). Pictures of 8 bits or fewer come in Pillow's `mode`."""
    if suffix.lower() == ".npy":
        pixels = np.load(stream)
    else:
        try:
            with Image.open(stream) as opened:
                image = ImageOps.exif_transpose(opened)
            pixels = np.asarray(image if image.mode[0] in "IF" else image.convert(mode))
        except Image.UnidentifiedImageError:
            if suffix.lower() not in TIFF_SUFFIXES:
                raise
            pixels = _read_raster(stream)
    if np.iscomplexobj(pixels):
        raise ValueError(f"it is complex; {_SAR_HINT}")
    if pixels.ndim not in (2, 3) or pixels.shape[2:] not in [(), (1,), (3,), (len(mode),)]:
        raise ValueError(f"its shape is {pixels.shape}")
    return np.atleast_3d(pixels)


def _read_raster(stream: BytesIO) -> np.ndarray:
    """A TIFF beyond Pillow, such as the 64-bit ones that gdal_rasterize and rasterio write."""
    from rasterio import MemoryFile

    with MemoryFile(stream.getvalue()) as memory, memory.open(driver="GTiff") as raster:
        if raster.count * raster.height * raster.width > MAX_RASTER_PIXELS:
            raise ValueError(f"it has over {MAX_RASTER_PIXELS:,} pixels")
        return np.moveaxis(raster.read(), 0, -1)
