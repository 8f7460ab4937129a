"""The pixels of a measurement TIFF, with a fast way through a deflated zip."""

import zipfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from threading import Lock
from typing import Any

import numpy as np

from sar_edges.errors import InputError
from sar_edges.scenes.bands import Band
from sar_edges.scenes.chunks import DECODING_THREADS
from sar_edges.scenes.conversion import BandChannel
from sar_edges.scenes.options import ReadOptions
from sar_edges.scenes.rasters import Raster
from sar_edges.scenes.sentinel1.annotation import Annotation
from sar_edges.scenes.sentinel1.inflating import inflated
from sar_edges.scenes.sentinel1.product import Product
from sar_edges.scenes.vsi import open_bytes
from sar_edges.window import Window

_CHUNK_ROWS = 16
_OVERTAKING_READS = 5  # consecutive reads that threads may make in any order
# Kept beyond the tallest read, for overlapping strips, burst joins, seams and borders.
_KEPT_ROWS = {4: 448, 2: 1024}  # by the bytes in a sample: an SLC, and a GRD


def open_measurement(
    product: Product,
    member: str,
    annotation: Annotation,
    options: ReadOptions,
    streams: int,
    resources: ExitStack,
) -> BandChannel:
    """An image as it is stored: bursts stacked, and margins in place. It is one of `streams`."""
    raster = Raster(product.path(member), resources, product.path(member, product.literal_root))
    if raster.dataset.shape != annotation.shape or not raster.dataset.count:
        raise InputError(
            f"{raster.path} has {raster.dataset.height} × {raster.dataset.width} pixels where its "
            f"annotation says {annotation.shape[0]} × {annotation.shape[1]}; to read a crop, move "
            "it out of the product"
        )
    band = raster.bands()[0]
    if band.is_complex or options.nodata is not None:  # in an SLC, 0+0j is a dark sample
        band.nodata = options.nodata_value
    entry = product.archive.getinfo(member) if product.archive else None
    deflated = entry and entry.compress_type == zipfile.ZIP_DEFLATED
    if entry and deflated and len(raster.layouts) == 1 and band.dtype.itemsize in _KEPT_ROWS:
        file = resources.enter_context(open_bytes(product.root))
        stream = inflated(file, entry, streams, resources)
        return _ZippedChannel(band, _InflatedRows(raster, stream, band.read))
    return BandChannel(band, "amplitude", as_focused=True)


class _InflatedRows:
    """Rows inflated once, in order, and over twice as fast as by GDAL, which serves the rest."""

    def __init__(
        self, raster: Raster, stream: Any, fallback: Callable[[Window], np.ndarray]
    ) -> None:
        self.name, self.shape, self.layout = raster.path, raster.dataset.shape, raster.layouts[0]
        self.stream, self.lock = stream, Lock()
        self.reads = min(DECODING_THREADS.get(), _OVERTAKING_READS)
        self.fallback = fallback
        self.chunks: dict[int, np.ndarray] = {}  # by first row
        self.next_row = self.tallest = 0

    def __call__(self, window: Window) -> np.ndarray:
        with self.lock:
            return self._read(window)

    def _read(self, window: Window) -> np.ndarray:
        top, stop = window.row - window.row % _CHUNK_ROWS, window.row + window.height
        if top < min(self.chunks, default=self.next_row):
            return self.fallback(window)
        try:
            self._inflate(top, stop)
        except Exception as error:  # the libraries' errors share no base class
            raise InputError(f"{self.name} is damaged ({error}); download it again") from error
        pieces = [
            self.chunks[row][max(window.row - row, 0) : stop - row, window.slices[1]]
            for row in range(top, stop, _CHUNK_ROWS)
        ]
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def _inflate(self, top: int, stop: int) -> None:
        height, width = self.shape
        oldest = min(top, stop - self.reads * self.tallest - _KEPT_ROWS[self.layout.dtype.itemsize])
        if not self.next_row:
            self.stream.read(self.layout.start)
        # Near the end, go on to it: that is where the checksum is.
        while self.next_row < (height if stop > height - 4 * _CHUNK_ROWS else stop):
            chunk = np.empty((min(_CHUNK_ROWS, height - self.next_row), width), self.layout.dtype)
            if self.stream.readinto(chunk.reshape(-1).view(np.uint8).data) != chunk.nbytes:
                raise EOFError("it ends early")
            self.chunks[self.next_row] = chunk
            self.next_row += _CHUNK_ROWS
            self.chunks = {row: kept for row, kept in self.chunks.items() if row >= oldest}
            while self.next_row >= height and self.stream.read(2**20):
                pass


class _ZippedChannel(BandChannel):
    """It tells the inflated rows how tall its reads are, so that they keep enough."""

    def __init__(self, band: Band, rows: _InflatedRows) -> None:
        self.rows = rows
        super().__init__(
            replace(band, read=rows, block_rows=_CHUNK_ROWS), "amplitude", as_focused=True
        )

    def read_into(self, window: Window, samples: np.ndarray, valid: np.ndarray) -> None:
        self.rows.tallest = max(self.rows.tallest, window.height)
        super().read_into(window, samples, valid)
