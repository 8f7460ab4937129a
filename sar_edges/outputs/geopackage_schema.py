"""The tables and triggers that GeoPackage 1.2 prescribes. Older GDALs warn of later versions."""

import sqlite3

from rasterio.crs import CRS

from sar_edges.scenes.earth import LONLAT

# The file is published only when it is complete, so it needs neither a journal nor locks.
TABLES = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
PRAGMA application_id = 0x47504B47;
PRAGMA user_version = 10200;
BEGIN;
CREATE TABLE gpkg_spatial_ref_sys (
  srs_name TEXT NOT NULL, srs_id INTEGER NOT NULL PRIMARY KEY, organization TEXT NOT NULL,
  organization_coordsys_id INTEGER NOT NULL, definition TEXT NOT NULL, description TEXT);
CREATE TABLE gpkg_contents (
  table_name TEXT NOT NULL PRIMARY KEY, data_type TEXT NOT NULL, identifier TEXT UNIQUE,
  description TEXT DEFAULT '',
  last_change DATETIME NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ','now')),
  min_x DOUBLE, min_y DOUBLE, max_x DOUBLE, max_y DOUBLE,
  srs_id INTEGER REFERENCES gpkg_spatial_ref_sys(srs_id));
CREATE TABLE gpkg_geometry_columns (
  table_name TEXT NOT NULL UNIQUE REFERENCES gpkg_contents(table_name),
  column_name TEXT NOT NULL, geometry_type_name TEXT NOT NULL,
  srs_id INTEGER NOT NULL REFERENCES gpkg_spatial_ref_sys(srs_id),
  z TINYINT NOT NULL, m TINYINT NOT NULL, PRIMARY KEY (table_name, column_name));
CREATE TABLE gpkg_extensions (
  table_name TEXT, column_name TEXT, extension_name TEXT NOT NULL, definition TEXT NOT NULL,
  scope TEXT NOT NULL, UNIQUE (table_name, column_name, extension_name));
CREATE TABLE gpkg_metadata (
  id INTEGER PRIMARY KEY ASC NOT NULL, md_scope TEXT NOT NULL DEFAULT 'dataset',
  md_standard_uri TEXT NOT NULL, mime_type TEXT NOT NULL DEFAULT 'text/xml',
  metadata TEXT NOT NULL DEFAULT '');
CREATE TABLE gpkg_metadata_reference (
  reference_scope TEXT NOT NULL, table_name TEXT, column_name TEXT, row_id_value INTEGER,
  timestamp DATETIME NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ','now')),
  md_file_id INTEGER NOT NULL REFERENCES gpkg_metadata(id),
  md_parent_id INTEGER REFERENCES gpkg_metadata(id));
INSERT INTO gpkg_spatial_ref_sys VALUES
  ('Undefined Cartesian SRS', -1, 'NONE', -1, 'undefined', NULL),
  ('Undefined geographic SRS', 0, 'NONE', 0, 'undefined', NULL);
INSERT INTO gpkg_extensions
  SELECT name, NULL, 'gpkg_metadata', 'http://www.geopackage.org/spec120/#extension_metadata',
    'read-write'
  FROM sqlite_master WHERE name IN ('gpkg_metadata', 'gpkg_metadata_reference');
"""

_INDEX_ROW = """INSERT OR REPLACE INTO rtree_{table}_geom VALUES (NEW.fid,
  ST_MinX(NEW.geom), ST_MaxX(NEW.geom), ST_MinY(NEW.geom), ST_MaxY(NEW.geom));"""
_DROP_ROW = "DELETE FROM rtree_{table}_geom WHERE id = OLD.fid;"
_DROP_BOTH = "DELETE FROM rtree_{table}_geom WHERE id IN (OLD.fid, NEW.fid);"
_FILLED = "NEW.geom NOTNULL AND NOT ST_IsEmpty(NEW.geom)"
_EMPTY = "(NEW.geom ISNULL OR ST_IsEmpty(NEW.geom))"

# These keep the index true when the layer is edited later.
INDEX_TRIGGERS = "".join(
    f"CREATE TRIGGER rtree_{{table}}_geom_{name} AFTER {event} ON {{table}} "
    f"WHEN {condition} BEGIN {action} END;"
    for name, event, condition, action in (
        ("insert", "INSERT", _FILLED, _INDEX_ROW),
        ("update1", "UPDATE OF geom", f"OLD.fid = NEW.fid AND {_FILLED}", _INDEX_ROW),
        ("update2", "UPDATE OF geom", f"OLD.fid = NEW.fid AND {_EMPTY}", _DROP_ROW),
        ("update3", "UPDATE", f"OLD.fid != NEW.fid AND {_FILLED}", _DROP_ROW + _INDEX_ROW),
        ("update4", "UPDATE", f"OLD.fid != NEW.fid AND {_EMPTY}", _DROP_BOTH),
        ("delete", "DELETE", "OLD.geom NOTNULL", _DROP_ROW),
    )
)

_CUSTOM_ID = 100_000
# The row by which GDAL knows that a layer has no CRS.
_NO_CRS = "Undefined SRS", 99_999, "GDAL", 99_999, 'LOCAL_CS["Undefined SRS",UNIT["unknown",1]]'


def register_crs(database: sqlite3.Connection, crs: str | None) -> int:
    """Describe a layer's CRS, and WGS 84 as every file must. Gives the layer's `srs_id`."""
    rows = [_described(LONLAT), _described(crs) if crs else _NO_CRS]
    database.executemany("INSERT OR IGNORE INTO gpkg_spatial_ref_sys VALUES (?,?,?,?,?,NULL)", rows)
    return rows[-1][1]


def _described(text: str) -> tuple[str, int, str, int, str]:
    wkt = CRS.from_user_input(text).to_wkt()
    authority, _, code = text.partition(":")
    if not code.isdecimal():
        authority, code = "NONE", str(_CUSTOM_ID)
    return wkt.split('"')[1], int(code), authority, int(code), wkt
