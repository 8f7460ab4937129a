"""Features as a GeoJSON feature collection, one feature to a line of text."""

import json

import numpy as np

from sar_edges.errors import UsageError
from sar_edges.outputs.destination import Destination
from sar_edges.outputs.features import Features, Layer, features_crs
from sar_edges.outputs.polylines import Polylines
from sar_edges.outputs.projection import in_degrees
from sar_edges.scenes.earth import LONLAT

_FIELD_DECIMALS = 4


class GeoJson:
    """RFC 7946; in another CRS, the 2008 form that names it, which GDAL reads."""

    def __init__(self, destination: Destination, layer: Layer) -> None:
        self.crs: str | None = (crs := features_crs(destination) or LONLAT)
        self._decimals = 8 if in_degrees(crs) else 3  # a millimetre
        self._fields = layer.fields
        pairs = ",".join(json.dumps(name).replace("%", "%%") + ":%s" for name in layer.fields)
        self._feature = '{"type":"Feature","properties":{' + pairs + '},"geometry":%s}'
        head = {"type": "FeatureCollection", "name": layer.name, **_named(crs)}
        self._file = destination.resources.enter_context(destination.path.open("wb"))
        self._file.write(json.dumps(head | {"metadata": destination.tags})[:-1].encode())
        self._file.write(b', "features": [')
        self._separator = b"\n"

    def encode(self, features: Features) -> bytes:
        columns = [_numbers(features.columns[name]) for name in self._fields]
        rows = zip(*columns, self._geometries(features.geometries), strict=True)
        return ",\n".join([self._feature % row for row in rows]).encode()

    def store(self, encoded: bytes) -> None:
        self._file.write(self._separator + encoded)
        self._separator = b",\n"

    def finish(self) -> None:
        self._file.write(b"\n]}\n")

    def _geometries(self, shapes: Polylines | np.ndarray) -> list[str]:
        if not isinstance(shapes, Polylines):
            import shapely

            rounded = shapely.transform(shapes, lambda points: points.round(self._decimals))
            return shapely.to_geojson(rounded).tolist()
        # One format string for the batch is many times as fast as GDAL's driver or `json`.
        counts, point = shapes.counts.tolist(), f"[%.{self._decimals}f,%.{self._decimals}f]"
        line = '{"type":"LineString","coordinates":[%s]}'
        forms = {count: line % ",".join([point] * count) for count in set(counts)}
        text = "\n".join([forms[count] for count in counts]) % tuple(shapes.points.ravel().tolist())
        return text.split("\n")


def _numbers(column: np.ndarray) -> list[str]:
    values = np.ma.masked_invalid(column.round(_FIELD_DECIMALS))  # masked values become None
    return json.dumps(values.tolist())[1:-1].split(", ")


def _named(crs: str) -> dict[str, object]:
    if crs in (LONLAT, "OGC:CRS84"):
        return {}
    if "[" in crs:
        raise UsageError("GeoJSON can name a --crs only by a code such as EPSG:32631; write .gpkg")
    name = "urn:ogc:def:crs:" + crs.replace(":", "::")
    return {"crs": {"type": "name", "properties": {"name": name}}}
