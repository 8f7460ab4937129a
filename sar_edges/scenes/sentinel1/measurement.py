"""The pixels of a measurement TIFF, with a fast way through a deflated zip."""

import io
import struct
import zipfile
from collections.abc import Callable
from contextlib import ExitStack
from typing import IO, Any

import numpy as np
from rasterio.io import DatasetReader

from sar_edges.errors import InputError
from sar_edges.scenes.bands import amplitude_channel
from sar_edges.scenes.rasters import open_dataset, raster_bands
from sar_edges.scenes.scene import Channel
from sar_edges.scenes.sentinel1.annotation import Annotation
from sar_edges.scenes.sentinel1.product import Product
from sar_edges.scenes.vsi import open_bytes
from sar_edges.window import Window

_CHUNK_ROWS = 16
# Kept beyond the tallest read, for overlapping strips, burst joins, seams and borders.
_KEPT_ROWS = {"complex_int16": 448, "uint16": 1024}


def open_measurement(
    product: Product, member: str, annotation: Annotation, resources: ExitStack
) -> Channel:
    """The amplitude of an image as it is stored: bursts stacked, and margins in place."""
    path = product.path(member)
    dataset = open_dataset(path, resources)
    if dataset.shape != annotation.shape or not dataset.count:
        raise InputError(
            f"{path} has {dataset.height} × {dataset.width} pixels where its annotation says "
            f"{annotation.shape[0]} × {annotation.shape[1]}; to read a crop, move it out of "
            "the product"
        )
    band = raster_bands(dataset)[0]
    if band.is_complex:
        band.nodata = None  # the annotation gives the margins, and 0+0j is a dark sample
    entry = product.archive.getinfo(member) if product.archive else None
    if entry and entry.compress_type == zipfile.ZIP_DEFLATED and (start := _plain_start(dataset)):
        file = resources.enter_context(open_bytes(product.root))
        band.read = _InflatedRows(dataset, _AsGzip(file, entry), start, band.read)
        band.block_rows = dataset.height  # so that it sees how tall the reads are
    return amplitude_channel(band, "amplitude")


def _plain_start(dataset: DatasetReader) -> int | None:
    """Where the pixels start, if they are uncompressed and in order, as ESA writes them."""
    rows, cols = dataset.block_shapes[0]
    kind = dataset.dtypes[0]
    if dataset.compression or dataset.count != 1 or cols != dataset.width or kind not in _KEPT_ROWS:
        return None
    offsets = [
        int(dataset.get_tag_item(f"BLOCK_OFFSET_0_{strip}", "TIFF", bidx=1) or 0)
        for strip in range(-(-dataset.height // rows))
    ]
    strip_bytes = rows * cols * (2 if kind == "uint16" else 4)
    return offsets[0] if (np.diff(offsets) == strip_bytes).all() else None


class _AsGzip(io.RawIOBase):
    """A deflated zip member framed as a gzip stream, which ISA-L inflates and checks."""

    def __init__(self, file: IO[bytes], entry: zipfile.ZipInfo) -> None:
        file.seek(entry.header_offset + 26)
        file.seek(sum(struct.unpack("<HH", file.read(4))), io.SEEK_CUR)  # its name and extra field
        self.file, self.left = file, entry.compress_size
        self.header = io.BytesIO(b"\x1f\x8b\x08" + bytes(7))
        self.trailer = io.BytesIO(struct.pack("<II", entry.CRC, entry.file_size % 2**32))

    def readinto(self, buffer: Any) -> int:
        if count := self.header.readinto(buffer):
            return count
        count = self.file.readinto(memoryview(buffer)[: self.left])  # type: ignore[attr-defined]
        self.left -= count
        return count or self.trailer.readinto(buffer)


class _InflatedRows:
    """Rows inflated once, in order, and over twice as fast as by GDAL, which serves the rest."""

    def __init__(
        self,
        dataset: DatasetReader,
        member: _AsGzip,
        start: int,
        fallback: Callable[[Window], np.ndarray],
    ) -> None:
        from isal import igzip

        self.name, self.shape, self.kind = dataset.name, dataset.shape, dataset.dtypes[0]
        self.stream = igzip.IGzipFile(fileobj=member, mode="rb")
        self.start, self.fallback = start, fallback
        self.chunks: dict[int, np.ndarray] = {}  # by first row
        self.next_row = self.tallest = 0
        self.stored = np.dtype("u2" if self.kind == "uint16" else "2i2")

    def __call__(self, window: Window) -> np.ndarray:
        top, stop = window.row - window.row % _CHUNK_ROWS, window.row + window.height
        if top < self.next_row and any(
            row not in self.chunks for row in range(top, min(stop, self.next_row), _CHUNK_ROWS)
        ):
            return self.fallback(window)
        self.tallest = max(self.tallest, window.height)
        oldest = min(top, max(stop, self.next_row) - self.tallest - _KEPT_ROWS[self.kind])
        self.chunks = {row: chunk for row, chunk in self.chunks.items() if row >= oldest}
        try:
            self._inflate(oldest, stop)
        except Exception as error:  # ISA-L's errors share no base class
            raise InputError(f"{self.name} is damaged ({error}); download it again") from error
        is_complex = self.kind != "uint16"
        values = np.empty(window.shape, np.complex64 if is_complex else np.uint16)
        parts = values.view(np.float32).reshape(*window.shape, 2) if is_complex else values
        for row in range(top, stop, _CHUNK_ROWS):
            first = max(row, window.row)
            rows = self.chunks[row][first - row : stop - row, window.slices[1]]
            parts[first - window.row :][: len(rows)] = rows
        return values

    def _inflate(self, oldest: int, stop: int) -> None:
        height, width = self.shape
        if not self.next_row and self.stream.read(self.start)[:2] == b"MM":
            self.stored = self.stored.newbyteorder(">")
        # Near the end, go on to it: that is where the checksum is.
        while self.next_row < (height if stop > height - 4 * _CHUNK_ROWS else stop):
            chunk = np.empty((min(_CHUNK_ROWS, height - self.next_row), width), self.stored)
            if self.stream.readinto(chunk.reshape(-1).view(np.uint8).data) != chunk.nbytes:
                raise EOFError("it ends early")
            if self.next_row >= oldest:
                self.chunks[self.next_row] = chunk
            self.next_row += _CHUNK_ROWS
            while self.next_row >= height and self.stream.read(2**20):
                pass
