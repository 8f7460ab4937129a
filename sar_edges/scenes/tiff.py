"""What GDAL does not give of a TIFF: some of its tags, and uncompressed rows without a copy."""

import struct
from threading import Lock
from typing import IO, NamedTuple

import numpy as np

from sar_edges.errors import InputError
from sar_edges.window import Window

TIE_POINTS, DIMAP = 33922, 65000
_BITS, _COMPRESSION, _PHOTOMETRIC, _STRIP_OFFSETS = 258, 259, 262, 273
_STRIP_ROWS, _PLANAR, _SAMPLE_FORMAT = 278, 284, 339
_COMPLEX_INTEGERS = 5
_TYPES = {1: "u1", 2: "u1", 3: "u2", 4: "u4", 7: "u1", 12: "f8", 16: "u8"}
_MAX_TAG_BYTES = 2**26
_MAX_SKIPPED_IN_ROW, _MAX_SKIPPED = 2**15, 2**24  # bytes; past these, rows are read one by one


class TiffFile:
    """The tags of the first image in a TIFF or BigTIFF, and the bytes that they point to."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self._lock = file, Lock()
        file.seek(0)
        header = file.read(16)
        self.order = "<" if header[:2] == b"II" else ">"
        offset, count, start = ("Q", "Q", 8) if 43 in header[2:4] else ("I", "H", 4)
        self._offset, counter = (struct.Struct(self.order + each) for each in (offset, count))
        entry = struct.Struct(f"{self.order}HH{offset}{self._offset.size}s")
        file.seek(self._offset.unpack_from(header, start)[0])
        table = file.read(counter.unpack(file.read(counter.size))[0] * entry.size)
        self._entries = {tag: rest for tag, *rest in entry.iter_unpack(table)}

    def values(self, tag: int) -> np.ndarray:
        """A tag's numbers or bytes; none if it is absent."""
        kind, count, content = self._entries.get(tag, (1, 0, b""))
        dtype = np.dtype(self.order + _TYPES.get(kind, "u1"))
        size = min(count * dtype.itemsize, _MAX_TAG_BYTES)
        if size > len(content):
            self.file.seek(min(self._offset.unpack(content)[0], 2**40))
            content = self.file.read(size)
        return np.frombuffer(content, dtype, min(size, len(content)) // dtype.itemsize)

    def value(self, tag: int, default: int) -> int:
        return int(next(iter(self.values(tag)), default))

    def fill(self, buffer: np.ndarray, start: int) -> bool:
        """Read bytes from any thread, and say whether there were enough."""
        with self._lock:
            self.file.seek(start)
            return self.file.readinto(buffer) == buffer.nbytes  # type: ignore[attr-defined]


class StripLayout(NamedTuple):
    """Where a band lies in a file whose rows follow one another, uncompressed."""

    start: int  # bytes
    dtype: np.dtype
    width: int
    interleaved: int  # bands that share each row
    band: int  # among those


def plain_layouts(
    tags: TiffFile, shape: tuple[int, int], count: int, dtype: np.dtype
) -> list[StripLayout]:
    """Each band's layout; none if the file is tiled, compressed, sparse or out of order."""
    plain = tags.value(_COMPRESSION, 1) == 1 and tags.value(_PHOTOMETRIC, 1) < 4
    plain &= (tags.value(_SAMPLE_FORMAT, 1) == _COMPLEX_INTEGERS) == bool(dtype.names)
    planes = count if tags.value(_PLANAR, 1) == 2 else 1
    rows = max(min(tags.value(_STRIP_ROWS, shape[0]), shape[0]), 1)
    offsets = tags.values(_STRIP_OFFSETS).astype(np.int64)
    if not plain or tags.value(_BITS, 1) != 8 * dtype.itemsize:
        return []
    if offsets.size != planes * -(-shape[0] // rows) or offsets.min() <= 0:
        return []
    offsets, interleaved = offsets.reshape(planes, -1), count // planes
    if (np.diff(offsets) != rows * shape[1] * interleaved * dtype.itemsize).any():
        return []
    stored = dtype.newbyteorder("<" if tags.order == "<" else ">")
    return [
        StripLayout(int(start), stored, shape[1], interleaved, index)
        for start in offsets[:, 0]
        for index in range(interleaved)
    ]


def read_plain(name: str, tiff: TiffFile, layout: StripLayout, window: Window) -> np.ndarray:
    """A window of a band, straight from the file."""
    pixel = layout.interleaved * layout.dtype.itemsize
    skipped = (layout.width - window.width) * pixel
    narrow = skipped > _MAX_SKIPPED_IN_ROW or skipped * window.height > _MAX_SKIPPED
    first, width = (window.col, window.width) if narrow else (0, layout.width)
    rows = np.empty((window.height, width, layout.interleaved), layout.dtype)
    pieces = rows.view(np.uint8).reshape(window.height if narrow else 1, -1)
    for row, piece in enumerate(pieces, window.row):
        start = layout.start + (row * layout.width + first) * pixel
        if not tiff.fill(piece, start):
            raise InputError(f"{name} is truncated; fetch or write it again")
    values = rows[:, window.col - first :][:, : window.width, layout.band]
    return values if values.dtype.isnative else values.astype(values.dtype.newbyteorder("="))
