"""Lines as a GeoPackage with a spatial index.

Batches are spooled as Arrow records and handed to GDAL in one pass, which lets it build the index
in bulk; appending batch by batch takes three times as long.
"""

import errno
import sqlite3
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from io import BytesIO
from pathlib import Path

import nanoarrow as na
import numpy as np
import pyogrio
from nanoarrow.ipc import StreamWriter
from pyogrio.errors import DataLayerError, DataSourceError

from sar_edges.errors import OutputError
from sar_edges.outputs.lines import LineEncoder
from sar_edges.outputs.polylines import Polylines
from sar_edges.outputs.projection import target_crs
from sar_edges.outputs.writer import Job

LAYER = "edges"
_SCHEMA = na.struct({"geom": na.binary(), "length_m": na.float64(), "strength": na.float64()})
_WKB_HEAD = np.dtype([("little_endian", "u1"), ("type", "<u4"), ("points", "<u4")])
_WKB_LINE_STRING = 2
_GDAL_SETTINGS = {
    "OGR_CURRENT_DATE": "1970-01-01T00:00:00.000Z",  # the same lines give the same bytes
    "OGR_GPKG_MAX_RAM_USAGE_RTREE": 200 << 20,  # beyond it the index grows on disk
}


class GeoPackage(LineEncoder):
    """One layer of line strings, in the scene's CRS unless another is asked for."""

    def __init__(self, job: Job) -> None:
        location = job.scene.geolocation
        own_crs = location.crs if location else None
        super().__init__(
            job, target_crs(job.scene, job.options.crs) if job.options.crs else own_crs
        )
        self._job, self._spool, self._count = job, job.spool(), 0
        self._spool_records(na.c_array([], _SCHEMA), first=True)

    def store(self, lines: Polylines, metres: np.ndarray) -> None:
        columns = [_wkb(lines), na.c_array(metres), na.c_array(lines.strength)]
        self._spool_records(na.c_array_from_buffers(_SCHEMA, len(lines), [None], children=columns))
        self._count += len(lines)

    def finish(self) -> None:
        self._spool.seek(0)
        try:
            with _gdal_settings(), na.ArrayStream.from_readable(self._spool) as records:
                pyogrio.write_arrow(
                    records,
                    str(self._job.path),
                    layer=LAYER,
                    driver="GPKG",
                    geometry_name="geom",
                    geometry_type="LineString",
                    crs=self._crs,
                    layer_metadata=self._job.tags or None,
                    dataset_options={"VERSION": "1.2"},  # older GDALs warn of later versions
                )
        except UnicodeEncodeError as error:
            raise OutputError("a GeoPackage's path must be valid UTF-8; rename it") from error
        except (DataLayerError, DataSourceError, RuntimeError) as error:
            raise OSError(errno.EIO, f"GDAL failed ({str(error)[-200:]})") from error
        if not _is_complete(self._job.path, self._count, bool(self._job.tags)):
            raise OSError(errno.EIO, "GDAL left it incomplete")

    def _spool_records(self, records: object, first: bool = False) -> None:
        # Through memory, because nanoarrow would hide the cause of a failed write.
        encoded = BytesIO()
        StreamWriter.from_writable(encoded).write_stream(records, write_schema=first)
        self._spool.write(encoded.getbuffer())


def _wkb(lines: Polylines) -> object:
    """The lines as an Arrow array of well-known binary."""
    heads = np.empty(len(lines), _WKB_HEAD)
    heads["little_endian"], heads["type"], heads["points"] = 1, _WKB_LINE_STRING, lines.counts
    offsets = lines.starts * 16 + np.arange(len(lines) + 1) * _WKB_HEAD.itemsize
    in_point = np.ones(offsets[-1], bool)
    in_head = (offsets[:-1, None] + np.arange(_WKB_HEAD.itemsize)).ravel()
    in_point[in_head] = False
    data = np.empty(offsets[-1], np.uint8)
    data[in_head] = heads.view(np.uint8)
    data[in_point] = np.ascontiguousarray(lines.points, "<f8").view(np.uint8).ravel()
    return na.c_array_from_buffers(na.binary(), len(lines), [None, offsets.astype(np.int32), data])


@contextmanager
def _gdal_settings() -> Iterator[None]:
    before = {name: pyogrio.get_gdal_config_option(name) for name in _GDAL_SETTINGS}
    pyogrio.set_gdal_config_options(_GDAL_SETTINGS)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "'crs' was not provided")
            yield
    finally:
        pyogrio.set_gdal_config_options(before)


def _is_complete(path: Path, count: int, tagged: bool) -> bool:
    """GDAL writes the index and the metadata on closing, when it no longer reports failure."""
    expected = {
        f"SELECT count(*) FROM rtree_{LAYER}_geom_rowid": count,
        f"SELECT coalesce(max(fid), 0) FROM {LAYER}": count,
        "SELECT feature_count FROM gpkg_ogr_contents": count,
        "SELECT count(*) > 0 FROM sqlite_master WHERE name GLOB 'rtree_*_delete'": True,
        "SELECT min_x IS NOT NULL FROM gpkg_contents": count > 0,
    }
    if tagged:
        expected["SELECT count(*) > 0 FROM gpkg_metadata_reference"] = True
    with suppress(sqlite3.Error), closing(sqlite3.connect(path)) as database:
        return all(database.execute(sql).fetchone() == (value,) for sql, value in expected.items())
    return False


create = GeoPackage
