"""SNAP's description of bands, as found in a .dim file and in a private tag of its GeoTIFFs."""

import io
import struct
from collections.abc import Sequence
from typing import IO
from xml.etree.ElementTree import Element

from sar_edges.scenes.bands import Band

_DIMAP_TAG = 65000
BAND_INFO = "Image_Interpretation/Spectral_Band_Info"


def label(band: Band, info: Element) -> None:
    """Give a band the name, unit and nodata that SNAP knows it by."""
    from sar_edges.scenes.markup import number

    band.name = info.findtext("BAND_NAME") or band.name
    band.unit = info.findtext("PHYSICAL_UNIT") or band.unit
    if info.findtext("NO_DATA_VALUE_USED") == "true":
        band.nodata = float(info.findtext("NO_DATA_VALUE") or "nan")
    if info.findtext("SCALING_FACTOR"):
        band.gain = number(info, "SCALING_FACTOR")
    if info.findtext("SCALING_OFFSET"):
        band.offset = number(info, "SCALING_OFFSET")


def label_from_tiff(path: str, bands: Sequence[Band]) -> None:
    """Label the bands of a GeoTIFF that SNAP wrote. GDAL does not show the tag."""
    with open(path, "rb") as file:
        document = _tiff_text(file, _DIMAP_TAG)
    if b"<Dimap_Document" not in document:
        return
    from sar_edges.scenes.markup import interpreting, parse_xml

    infos = parse_xml(path, io.BytesIO(document)).findall(BAND_INFO)
    if len(infos) != len(bands):  # virtual bands are not always written
        infos = [info for info in infos if info.findtext("VIRTUAL_BAND") != "true"]
    with interpreting(path):
        for band, info in zip(bands, infos if len(infos) == len(bands) else [], strict=False):
            label(band, info)


def _tiff_text(file: IO[bytes], wanted: int) -> bytes:
    """A long text tag of the first image in a TIFF or BigTIFF, or nothing."""
    header = file.read(16)
    order = "<" if header[:2] == b"II" else ">"
    offset, count, start = ("Q", "Q", 8) if 43 in header[2:4] else ("I", "H", 4)
    counter, entry = struct.Struct(order + count), struct.Struct(f"{order}HH2{offset}")
    file.seek(struct.unpack_from(order + offset, header, start)[0])
    table = file.read(counter.unpack(file.read(counter.size))[0] * entry.size)
    for tag, _, length, position in entry.iter_unpack(table):
        if tag == wanted and position < 2**62:
            file.seek(position)
            return file.read(min(length, 2**26)).rstrip(b"\0")
    return b""
