"""Laying compressed tiles out as a Cloud-Optimized GeoTIFF.

GDAL's COG driver only copies a finished raster, so it would compress everything twice, and it does
not report every failed write. Here GDAL encodes the metadata, in a one-pixel template, and the
tiles are written once, through ordinary files.
"""

import shutil
import struct
from dataclasses import dataclass, field
from typing import IO

import numpy as np

Tags = dict[int, tuple[int, bytes]]  # a TIFF directory: each tag's type and value

GEO_KEYS = 34735
TRANSFORM_TAGS = {33550, 33922}
_SUBFILE, _WIDTH, _HEIGHT = 254, 256, 257
_TILE_OFFSETS, _TILE_SIZES = 324, 325
# Type, compression, colours, tile size and nodata, which overviews repeat.
_PIXEL_TAGS = {258, 259, 262, 277, 284, 317, 320, 322, 323, 339, 42113}
_SHORT, _LONG, _LONG8 = 3, 4, 16
_TYPE_BYTES = {1: 1, 2: 1, _SHORT: 2, _LONG: 4, 5: 8, 7: 1, 12: 8, _LONG8: 8}
CLASSIC_LIMIT = 2**32 - 1

# GDAL's declaration of the layout, by which its readers fetch a tile in one request.
_LAYOUT = (
    b"LAYOUT=IFDS_BEFORE_DATA\nBLOCK_ORDER=ROW_MAJOR\nBLOCK_LEADER=SIZE_AS_UINT4\n"
    b"BLOCK_TRAILER=LAST_4_BYTES_REPEATED\nKNOWN_INCOMPATIBLE_EDITION=NO\n  "
)
_GHOST = b"GDAL_STRUCTURAL_METADATA_SIZE=%06d bytes\n%b" % (len(_LAYOUT), _LAYOUT)


@dataclass
class Level:
    """The compressed tiles of the image, or of one overview, in row-major order."""

    shape: tuple[int, int]
    spool: IO[bytes]
    sizes: list[int] = field(default_factory=list)

    def append(self, tile: bytes) -> None:
        self.spool.write(struct.pack("<I", len(tile)) + tile + tile[-4:])
        self.sizes.append(len(tile))


def read_tags(template: bytes) -> Tags:
    """The first directory of a little-endian classic TIFF."""
    (start,) = struct.unpack_from("<I", template, 4)
    (count,) = struct.unpack_from("<H", template, start)
    tags = {}
    for entry in range(start + 2, start + 2 + 12 * count, 12):
        tag, kind, length, offset = struct.unpack_from("<HHII", template, entry)
        size = length * _TYPE_BYTES[kind]
        offset = offset if size > 4 else entry + 8
        tags[tag] = kind, template[offset : offset + size]
    return tags


def only_tile(tiff: bytes) -> bytes:
    """The compressed tile of a TIFF that has one."""
    tags = read_tags(tiff)
    start, size = (int.from_bytes(tags[tag][1], "little") for tag in (_TILE_OFFSETS, _TILE_SIZES))
    return tiff[start : start + size]


def write_cog(file: IO[bytes], template: Tags, levels: list[Level], big: bool) -> None:
    """Write all directories, then the levels from the smallest up; as BigTIFF if it must be."""
    data_size = sum(level.spool.tell() for level in levels)
    big = big or len(_header(template, levels, 0, big=True)) + data_size > CLASSIC_LIMIT
    header_size = len(_header(template, levels, 0, big))
    file.write(_header(template, levels, header_size, big))
    for level in reversed(levels):
        level.spool.seek(0)
        shutil.copyfileobj(level.spool, file, 1 << 20)
        level.spool.close()


def _header(template: Tags, levels: list[Level], data_start: int, big: bool) -> bytes:
    signature = struct.Struct("<2sHHHQ" if big else "<2sHI")
    first = signature.size + len(_GHOST)
    header = signature.pack(b"II", *((43, 8, 0) if big else (42,)), first) + _GHOST
    for index, level in enumerate(levels):
        start = data_start + sum(smaller.spool.tell() for smaller in levels[index + 1 :])
        sizes = np.array(level.sizes, np.int64)
        kept = _PIXEL_TAGS & template.keys() if index else template.keys()
        tags = {tag: template[tag] for tag in kept} | {
            _SUBFILE: _numbers(_LONG, index > 0),
            _WIDTH: _numbers(_LONG, level.shape[1]),
            _HEIGHT: _numbers(_LONG, level.shape[0]),
            _TILE_OFFSETS: _numbers(
                _LONG8 if big else _LONG, start + np.cumsum(sizes + 8) - sizes - 4
            ),
            _TILE_SIZES: _numbers(_LONG, sizes),
        }
        header += _directory(tags, len(header), big, last=level is levels[-1])
    return header


def _numbers(kind: int, values: int | np.ndarray) -> tuple[int, bytes]:
    return kind, np.asarray(values).astype(f"<u{_TYPE_BYTES[kind]}").tobytes()


def _directory(tags: Tags, position: int, big: bool, last: bool) -> bytes:
    """A directory followed by its long values, as it must be if it starts at `position`."""
    count, word = struct.Struct("<Q" if big else "<H"), struct.Struct("<Q" if big else "<I")
    values_start = position + count.size + len(tags) * (4 + 2 * word.size) + word.size
    entries, values = count.pack(len(tags)), b""
    for tag, (kind, value) in sorted(tags.items()):
        entries += struct.pack("<HH", tag, kind) + word.pack(len(value) // _TYPE_BYTES[kind])
        if len(value) <= word.size:
            entries += value.ljust(word.size, b"\0")
        else:
            entries += word.pack(values_start + len(values))
            values += value + b"\0" * (len(value) % 2)
    return entries + word.pack(0 if last else values_start + len(values)) + values
