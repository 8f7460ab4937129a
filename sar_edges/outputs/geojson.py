"""Lines as a GeoJSON feature collection, one feature to a line of text."""

import json

import numpy as np

from sar_edges.errors import UsageError
from sar_edges.outputs.lines import LineEncoder
from sar_edges.outputs.polylines import Polylines
from sar_edges.outputs.projection import in_degrees, located, target_crs
from sar_edges.outputs.writer import Job
from sar_edges.scenes.earth import LONLAT

_FEATURE = (
    '{"type":"Feature","properties":{"length_m":%.3f,"strength":%.4f},'
    '"geometry":{"type":"LineString","coordinates":['
)


class GeoJson(LineEncoder):
    """RFC 7946; in another CRS, the 2008 form that names it, which GDAL reads."""

    def __init__(self, job: Job) -> None:
        located(job.scene, "GeoJSON")
        crs = target_crs(job.scene, job.options.crs) if job.options.crs else LONLAT
        super().__init__(job, crs)
        head = {"type": "FeatureCollection", "name": "edges", **_named(crs), "metadata": job.tags}
        self._point = "[%.8f,%.8f]" if in_degrees(crs) else "[%.3f,%.3f]"  # a millimetre
        self._file = job.resources.enter_context(job.path.open("wb"))
        self._file.write(json.dumps(head)[:-1].encode() + b', "features": [')
        self._separator = b"\n"

    def store(self, lines: Polylines, metres: np.ndarray) -> None:
        # One format string for the batch is many times as fast as GDAL's driver or `json`.
        counts = lines.counts.tolist()
        forms = {n: _FEATURE + ",".join([self._point] * n) + "]}}" for n in set(counts)}
        attributes = np.column_stack([metres, lines.strength])
        numbers = np.insert(lines.points, lines.starts[:-1], attributes, axis=0)
        text = ",\n".join([forms[count] for count in counts]) % tuple(numbers.ravel().tolist())
        self._file.write(self._separator + text.encode())
        self._separator = b",\n"

    def finish(self) -> None:
        self._file.write(b"\n]}\n")


def _named(crs: str) -> dict[str, object]:
    if crs in (LONLAT, "OGC:CRS84"):
        return {}
    if "[" in crs:
        raise UsageError("GeoJSON can name a --crs only by a code such as EPSG:32631; write .gpkg")
    name = "urn:ogc:def:crs:" + crs.replace(":", "::")
    return {"crs": {"type": "name", "properties": {"name": name}}}


create = GeoJson
