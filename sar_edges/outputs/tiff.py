"""Laying compressed tiles out as a Cloud-Optimized GeoTIFF.

GDAL encodes the CRS and the colours, in a template of one pixel. The tiles are written through
ordinary files, which report every failed write.
"""

import shutil
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from typing import IO

import numpy as np
from affine import Affine

from sar_edges.scenes.geolocation import ControlPoint

Tags = dict[int, tuple[int, bytes]]  # a TIFF directory: each tag's type and value
Placement = Affine | Sequence[ControlPoint]

GEO_KEYS = 34735
_PIXEL_SCALE, _TIE_POINTS, _MATRIX, _GDAL_METADATA = 33550, 33922, 34264, 42112
_SUBFILE, _WIDTH, _HEIGHT = 254, 256, 257
_TILE_OFFSETS, _TILE_SIZES = 324, 325
# Type, compression, colours, tile size and nodata, which overviews repeat.
_PIXEL_TAGS = {258, 259, 262, 277, 284, 317, 320, 322, 323, 339, 42113}
_ASCII, _SHORT, _LONG, _DOUBLE, _LONG8 = 2, 3, 4, 12, 16
_TYPE_BYTES = {1: 1, _ASCII: 1, _SHORT: 2, _LONG: 4, 5: 8, 7: 1, _DOUBLE: 8, _LONG8: 8}
CLASSIC_LIMIT = 2**32 - 1
MAX_GCPS = 10_922  # what older versions of GDAL read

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


def described(template: Tags, placement: Placement, tags: Mapping[str, str], band: str) -> Tags:
    """The template with one raster's placement, GDAL metadata and band description."""
    items = [f'<Item name="DESCRIPTION" sample="0" role="description">{band}</Item>']
    for name, text in tags.items():  # GDAL unescapes a value twice
        items.append(f'<Item name="{escape(name)}">{escape(escape(text))}</Item>')
    metadata = f"<GDALMetadata>{''.join(items)}</GDALMetadata>\0".encode()
    kept = {tag: template[tag] for tag in template.keys() - {_PIXEL_SCALE, _TIE_POINTS}}
    for tag, numbers in _placed(placement).items():
        kept[tag] = _DOUBLE, np.array(numbers, "<f8").tobytes()
    return kept | {_GDAL_METADATA: (_ASCII, metadata)}


def _placed(placement: Placement) -> dict[int, list]:
    if isinstance(placement, Affine):
        a, b, c, d, e, f = placement[:6]
        if b == d == 0 and e < 0 < a:
            return {_PIXEL_SCALE: [a, -e, 0], _TIE_POINTS: [0, 0, 0, c, f, 0]}
        return {_MATRIX: [(a, b, 0, c), (d, e, 0, f), (0, 0, 0, 0), (0, 0, 0, 1)]}
    ties = [(point.col, point.row, 0, point.x, point.y, point.z) for point in placement]
    if len(ties) > MAX_GCPS:
        ties = [ties[index] for index in np.linspace(0, len(ties) - 1, MAX_GCPS, dtype=int)]
    return {_TIE_POINTS: ties} if ties else {}


def only_tile(tiff: bytes) -> bytes:
    """The compressed tile of a TIFF that has one."""
    tags = read_tags(tiff)
    start, size = (int.from_bytes(tags[tag][1], "little") for tag in (_TILE_OFFSETS, _TILE_SIZES))
    return tiff[start : start + size]


def write_cog(file: IO[bytes], template: Tags, levels: list[Level], big: bool) -> None:
    """Write all directories, then the levels from the smallest up; as BigTIFF if it must be."""
    data_size = sum(level.spool.tell() for level in levels)
    header_size = len(_header(template, levels, 0, big))
    if header_size + data_size > CLASSIC_LIMIT:
        big, header_size = True, len(_header(template, levels, 0, big=True))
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
