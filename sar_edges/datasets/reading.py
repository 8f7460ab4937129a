"""Decoding photographs and annotations, from files or from a pack."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import Protocol

import numpy as np
from PIL import Image, ImageOps

from sar_edges.brightness import full_scale
from sar_edges.errors import InputError

LUMA = (0.2989, 0.587, 0.114)
BITS_SUFFIX = ".bits"  # binary annotations, as a pack holds them
SUFFIXES = {
    ".jpg", ".jpeg", ".png", ".bmp", ".pgm", ".ppm", ".webp", ".tif", ".tiff", ".npy", ".mat",
}  # fmt: skip
MAX_RASTER_PIXELS = 1 << 26
_GDAL_NODATA_TAG = 42113
_SAR_HINT = 'SAR rasters train with data.kind = "rasters"'


class File(Protocol):
    """A path, or a member of a pack."""

    @property
    def suffix(self) -> str: ...

    def read_bytes(self) -> bytes: ...


def read_image(file: File) -> np.ndarray:
    """A photograph as uint8 RGB, (H, W, 3). Deeper images are scaled by their largest value."""
    with _decoding(file, "an image") as stream:
        pixels = np.nan_to_num(_read_pixels(stream, file.suffix)[0])
        if pixels.dtype != np.uint8:
            if pixels.min() < 0:
                raise ValueError(f"it has negative values; {_SAR_HINT}")
            pixels = (pixels * (255 / (float(pixels.max()) or 1))).round()
        return np.broadcast_to(pixels, (*pixels.shape[:2], 3)).astype(np.uint8)


def to_grey(image: np.ndarray) -> np.ndarray:
    """The float32 luminance of an RGB image, which the papers take for amplitude."""
    return image @ np.array(LUMA, np.float32)


def read_annotations(file: File) -> np.ndarray:
    """Each annotator's map as float32 in 0..1, (annotators, H, W); -1 where it has no data."""
    with _decoding(file, "an edge label") as stream:
        if file.suffix == BITS_SUFFIX:
            with np.load(stream) as stored:
                bits = np.unpackbits(stored["bits"], axis=-1, count=int(stored["width"]))
            return bits.astype(np.float32)
        if file.suffix.lower() == ".mat":
            return _read_boundaries(stream)
        pixels, nodata = _read_pixels(stream, file.suffix)
        values = pixels.max(axis=-1).astype(np.float32)
        known = (values >= 0) & (values != nodata)
        peak = values.max(initial=0, where=known)
        return np.where(known, values / max(peak, full_scale(peak)), np.float32(-1))[None]


@contextmanager
def _decoding(file: File, kind: str) -> Iterator[BytesIO]:
    stream = BytesIO(file.read_bytes())
    try:
        yield stream
    except Exception as error:  # the decoders raise a dozen unrelated types
        cause = "unknown format" if isinstance(error, Image.UnidentifiedImageError) else error
        raise InputError(f"{file} cannot be read as {kind} ({cause})") from error


def _read_pixels(stream: BytesIO, suffix: str) -> tuple[np.ndarray, float]:
    """Pixels as (H, W, channels), and the value that stands for no data."""
    if suffix.lower() == ".npy":
        pixels, nodata = np.load(stream), np.nan
    else:
        try:
            pixels, nodata = _read_picture(stream)
        except Image.UnidentifiedImageError:
            if suffix.lower() not in (".tif", ".tiff"):
                raise
            pixels, nodata = _read_raster(stream)
    if np.iscomplexobj(pixels):
        raise ValueError(f"it is complex; {_SAR_HINT}")
    if pixels.ndim not in (2, 3) or pixels.shape[2:] not in [(), (1,), (3,)]:
        raise ValueError(f"its shape is {pixels.shape}")
    # Rasterised lines are usually saved with nodata=0, which there means "no edge".
    return np.atleast_3d(pixels), nodata or np.nan


def _read_picture(stream: BytesIO) -> tuple[np.ndarray, float]:
    with Image.open(stream) as opened:
        nodata = float(getattr(opened, "tag_v2", {}).get(_GDAL_NODATA_TAG, "nan"))
        image = ImageOps.exif_transpose(opened)
    return np.asarray(image if image.mode[0] in "IF" else image.convert("RGB")), nodata


def _read_raster(stream: BytesIO) -> tuple[np.ndarray, float]:
    """A TIFF beyond Pillow, such as the 64-bit ones that gdal_rasterize and rasterio write."""
    from rasterio import MemoryFile

    with MemoryFile(stream.getvalue()) as memory, memory.open(driver="GTiff") as raster:
        if raster.count * raster.height * raster.width > MAX_RASTER_PIXELS:
            raise ValueError(f"it has over {MAX_RASTER_PIXELS:,} pixels")
        return np.moveaxis(raster.read(), 0, -1), raster.nodata


def _read_boundaries(stream: BytesIO) -> np.ndarray:
    from scipy.io import loadmat

    cells = loadmat(stream, variable_names=["groundTruth"]).get("groundTruth")
    if cells is None:
        raise ValueError("it has no variable groundTruth")
    return np.stack([cell["Boundaries"].item() > 0 for cell in cells.ravel()]).astype(np.float32)
