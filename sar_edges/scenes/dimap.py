"""SNAP's description of bands, as found in a .dim file and in a private tag of its GeoTIFFs."""

import io
from collections.abc import Sequence
from xml.etree.ElementTree import Element

from sar_edges.scenes.bands import Band
from sar_edges.scenes.tiff import DIMAP, TiffFile

BAND_INFO = "Image_Interpretation/Spectral_Band_Info"


def label(band: Band, info: Element) -> None:
    """Give a band the name, unit and nodata that SNAP knows it by."""
    from sar_edges.scenes.safe_xml import number

    band.name = info.findtext("BAND_NAME") or band.name
    band.unit = info.findtext("PHYSICAL_UNIT") or band.unit
    if info.findtext("NO_DATA_VALUE_USED") == "true":
        band.nodata = float(info.findtext("NO_DATA_VALUE") or "nan")
    if info.findtext("SCALING_FACTOR"):
        band.gain = number(info, "SCALING_FACTOR")
    if info.findtext("SCALING_OFFSET"):
        band.offset = number(info, "SCALING_OFFSET")


def label_from_tiff(path: str, tags: TiffFile, bands: Sequence[Band]) -> None:
    """Label the bands of a GeoTIFF that SNAP wrote. GDAL does not show the tag."""
    document = tags.values(DIMAP).tobytes().rstrip(b"\0")
    if b"<Dimap_Document" not in document:
        return
    from sar_edges.scenes.safe_xml import parse_xml, reporting_damage

    infos = parse_xml(path, io.BytesIO(document)).findall(BAND_INFO)
    if len(infos) != len(bands):  # virtual bands are not always written
        infos = [info for info in infos if info.findtext("VIRTUAL_BAND") != "true"]
    with reporting_damage(path):
        for band, info in zip(bands, infos if len(infos) == len(bands) else [], strict=False):
            label(band, info)
