"""Features as a GeoPackage with a spatial index, written through SQLite.

GDAL's driver builds its index quickly only if it is given all features in one call. That call would
come after detection, hold the GIL, and take three times as long as this module, which writes each
batch as it is found.
"""

import errno
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from html import escape
from itertools import pairwise

import numpy as np

from sar_edges.outputs.destination import Destination
from sar_edges.outputs.features import Features, Layer
from sar_edges.outputs.geopackage_schema import INDEX_TRIGGERS, TABLES, register_crs
from sar_edges.outputs.polylines import Polylines
from sar_edges.outputs.projection import layer_crs
from sar_edges.outputs.rtree import PackedRTree, insert_rows

_HEAD = np.dtype([("magic", "S3"), ("flags", "u1"), ("srs_id", "<i4"), ("envelope", "<f8", 4)])
_LITTLE_ENDIAN_WITH_ENVELOPE = 0b11
_WKB_HEAD = np.dtype([("little_endian", "u1"), ("type", "<u4"), ("points", "<u4")])
_WKB_LINE_STRING = 2
_SQL_TYPES = {int: "INTEGER", float: "REAL"}
_TIME = "1970-01-01T00:00:00.000Z"  # so that the same features give the same bytes

Encoded = tuple[list[list], np.ndarray]  # the table's columns but for `fid`, and the bounds


class GeoPackage:
    """One layer, in the scene's CRS unless another is asked for."""

    def __init__(self, destination: Destination, layer: Layer) -> None:
        self.crs = layer_crs(destination.scene, destination.options.crs)
        self._layer, self._tags = layer, destination.tags
        self._count, self._extent = 0, np.full(4, np.nan)
        fields = ", ".join(f"{_quoted(name)} {_SQL_TYPES[t]}" for name, t in layer.fields.items())
        with _as_os_error():
            # An absolute path cannot be taken for a `file:` URI.
            self._database = database = destination.resources.enter_context(
                closing(sqlite3.connect(destination.path.absolute(), check_same_thread=False))
            )
            database.executescript(TABLES)
            self._srs_id = register_crs(database, self.crs)
            database.execute(
                f"CREATE TABLE {layer.name} (fid INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, "
                f"geom {layer.geometry_type.upper()}, {fields})"
            )
            self._index = PackedRTree(database, f"rtree_{layer.name}_geom")

    def encode(self, features: Features) -> Encoded:
        shapes = features.geometries
        if isinstance(shapes, Polylines):
            blobs, bounds = _line_blobs(shapes, self._srs_id)
        else:
            blobs, bounds = _blobs(shapes, self._srs_id)
        # SQLite stores NaN as NULL.
        return [blobs, *(features.columns[name].tolist() for name in self._layer.fields)], bounds

    def store(self, encoded: Encoded) -> None:
        columns, bounds = encoded
        ids = self._count + 1 + np.arange(len(bounds))
        with _as_os_error():
            insert_rows(self._database, self._layer.name, [ids.tolist(), *columns])
            self._index.add(ids, bounds)
        self._count += len(ids)
        self._extent[:2] = np.fmin(self._extent[:2], bounds[:, :2].min(axis=0))
        self._extent[2:] = np.fmax(self._extent[2:], bounds[:, 2:].max(axis=0))

    def finish(self) -> None:
        name, kind, srs_id = self._layer.name, self._layer.geometry_type.upper(), self._srs_id
        items = "".join(f'<MDI key="{escape(k)}">{escape(v)}</MDI>' for k, v in self._tags.items())
        xml = f"<GDALMultiDomainMetadata><Metadata>{items}</Metadata></GDALMultiDomainMetadata>"
        index = "gpkg_rtree_index", "http://www.geopackage.org/spec120/#extension_rtree"
        rows = {
            "gpkg_contents": (name, "features", name, "", _TIME, *self._extent.tolist(), srs_id),
            "gpkg_geometry_columns": (name, "geom", kind, srs_id, 0, 0),
            "gpkg_extensions": (name, "geom", *index, "write-only"),
            "gpkg_metadata": (1, "dataset", "http://gdal.org", "text/xml", xml),
            "gpkg_metadata_reference": ("table", name, None, None, _TIME, 1, None),
        }
        with _as_os_error():
            self._index.finish()
            for table, row in rows.items():
                insert_rows(self._database, table, [[value] for value in row])
            self._database.executescript(INDEX_TRIGGERS.format(table=name))  # it commits too


def _blobs(geometries: np.ndarray, srs_id: int) -> tuple[list, np.ndarray]:
    """Shapely's geometries in GeoPackage's binary format, and their bounds."""
    import shapely

    bounds = shapely.bounds(geometries)
    heads = _heads(bounds, srs_id).view(f"V{_HEAD.itemsize}").tolist()
    bodies = shapely.to_wkb(geometries)
    return [head + body for head, body in zip(heads, bodies, strict=True)], bounds


def _line_blobs(lines: Polylines, srs_id: int) -> tuple[list, np.ndarray]:
    """The same for lines, without making an object of each, which would hold the GIL."""
    bounds = lines.bounds
    heads = np.empty(len(lines), [("gpkg", _HEAD), ("wkb", _WKB_HEAD)])
    heads["gpkg"], heads["wkb"] = _heads(bounds, srs_id), (1, _WKB_LINE_STRING, 0)
    heads["wkb"]["points"] = lines.counts
    sizes = np.column_stack([np.full(len(lines), heads.itemsize), 16 * lines.counts])
    in_head = np.repeat(np.tile([True, False], len(lines)), sizes.ravel())
    packed = np.empty(len(in_head), np.uint8)
    packed[in_head] = heads.view(np.uint8)
    packed[~in_head] = np.ascontiguousarray(lines.points, "<f8").view(np.uint8).ravel()
    data = bytearray(packed)  # which sqlite3 binds faster than bytes
    return [data[a:b] for a, b in pairwise([0, *np.cumsum(sizes.sum(axis=1)).tolist()])], bounds


def _heads(bounds: np.ndarray, srs_id: int) -> np.ndarray:
    heads = np.empty(len(bounds), _HEAD)
    heads["magic"], heads["flags"], heads["srs_id"] = b"GP\0", _LITTLE_ENDIAN_WITH_ENVELOPE, srs_id
    heads["envelope"] = bounds[:, [0, 2, 1, 3]]
    return heads


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


@contextmanager
def _as_os_error() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise OSError(errno.EIO, str(error)) from error
