import json
import sqlite3
from contextlib import closing
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyogrio
import pytest
import shapely
from affine import Affine
from output_kit import UTM, drawn, read_lines, scene_of, slanted, tangle, write
from rasterio.warp import transform

from sar_edges.errors import OutputError, UsageError
from sar_edges.outputs import WriteOptions
from sar_edges.outputs.antimeridian import split_lines
from sar_edges.outputs.destination import open_destination
from sar_edges.outputs.features import Features, Layer, open_features
from sar_edges.outputs.polylines import Polylines
from sar_edges.scenes.geolocation import Geolocation
from sar_edges.window import Window


def listed(lines):
    return [list(map(tuple, lines.points[a:b].tolist())) for a, b in pairwise(lines.starts)]


def test_shapes_across_blocks(tmp_path):
    tee, gapped = [(10, 10, 10, 90), (10, 50, 700, 50)], [(5, 390, 255, 390), (257, 390, 500, 390)]
    edges = drawn((800, 400), tee + gapped, circles=[(300, 200, 100)])
    lines, metres, strength = read_lines(
        write(tmp_path / "e.gpkg", edges, scene_of(edges.shape, UTM))
    )
    ring = shapely.is_closed(lines)
    assert sorted(shapely.length(lines[~ring])) == [800, 2430, 2500, 6900]
    assert shapely.area(shapely.Polygon(lines[ring].item())) == pytest.approx(np.pi * 1e6, rel=0.01)
    assert metres == pytest.approx(shapely.length(lines) / 0.9996, rel=1e-5)  # UTM's own scale
    assert strength == pytest.approx(127 / 253)


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson"])
@pytest.mark.parametrize("crs", [None, "EPSG:3857", "EPSG:4269"])
def test_lines_lie_on_pixel_centres_in_any_crs(tmp_path, suffix, crs):
    scene = scene_of((99, 99), UTM, window=Window(30, 20, 50, 10))
    path = write(tmp_path / f"e{suffix}", drawn((10, 50), [(2, 4, 2, 44)]), scene, crs=crs)
    (line,), (metres,), _ = read_lines(path)
    written = pyogrio.read_info(path)["crs"]
    assert written == (crs or {".gpkg": "EPSG:32631", ".geojson": "EPSG:4326"}[suffix])
    found = np.sort(transform(written, "EPSG:32631", *line.xy))
    np.testing.assert_allclose(
        found, [(500_345, 500_745), (4_999_775, 4_999_775)], atol=0.01, rtol=0
    )
    assert metres == pytest.approx(400.16, abs=0.01)


def test_min_length_is_in_metres(tmp_path):
    edges = drawn((60, 60), [(2, 5, 2, 35), (10, 50, 40, 50)])  # 105 m across, 420 m along
    scene = scene_of(edges.shape, slanted(edges.shape))
    _, metres, _ = read_lines(write(tmp_path / "e.geojson", edges, scene, min_length=200))
    assert metres == pytest.approx([420], rel=0.01)


@pytest.mark.parametrize(
    ("name", "crs", "edge"),
    [("e.geojson", None, 180), ("e.gpkg", None, 180), ("e.gpkg", "EPSG:3857", 20037508.34)],
)
def test_lines_are_cut_at_the_antimeridian(tmp_path, name, crs, edge):
    edges = drawn((80, 400), [(30, 10, 30, 390), (50, 10, 50, 60)])
    scene = scene_of(edges.shape, slanted(edges.shape, lon=180))
    lines, metres, _ = read_lines(write(tmp_path / name, edges, scene, crs=crs))
    west, _, east, _ = shapely.bounds(lines).T
    assert len(lines) == 3 and (east - west < edge / 1000).all()
    assert (west.min(), east.max()) == pytest.approx((-edge, edge), rel=1e-9)
    assert metres.sum() == pytest.approx(430 * 3.5, rel=0.01)


def test_a_vertex_on_the_antimeridian_makes_no_empty_part():
    points = np.array([(179.0, 0), (180, 1), (181, 2), (180, 5), (181, 5)])
    parts, origins = split_lines(Polylines(points, np.array([0, 3, 5])))
    assert listed(parts) == [[(179, 0), (180, 1)], [(-180, 1), (-179, 2)], [(-180, 5), (-179, 5)]]
    assert origins.tolist() == [0, 0, 1]


def test_terrain_bends_a_line_that_is_straight_in_the_image(tmp_path):
    def locate(rows, cols):
        return UTM.locate(rows, cols + 6 * np.sin(rows / 10))

    hills = replace(UTM, locate=locate, affine=None, follows_terrain=True)
    edges = drawn((200, 30), [(0, 15, 199, 15)])
    (line,), _, _ = read_lines(write(tmp_path / "e.gpkg", edges, scene_of(edges.shape, hills)))
    truth = shapely.points(*locate(np.arange(200) + 0.5, 15.5))
    assert shapely.distance(truth, line).max() < 5.01 and len(line.coords) < 40


def test_geojson_follows_rfc_7946(tmp_path):
    edges, tags = tangle((300, 90)), {"input": 'a "b" 100% é'}
    path = write(tmp_path / "e.geojson", edges, scene_of(edges.shape, UTM), tags=tags)
    collection = json.loads(path.read_bytes())
    assert "crs" not in collection and collection["metadata"] == tags
    assert len(collection["features"]) == len(read_lines(write(tmp_path / "e.gpkg", edges))[0])
    for feature in collection["features"]:
        assert feature["properties"]["length_m"] > 0 and 0 <= feature["properties"]["strength"] <= 1
        np.testing.assert_allclose(feature["geometry"]["coordinates"][-1], (3, 45.14), atol=0.03)


def test_geopackage_has_its_tags_and_a_working_index(tmp_path):
    edges, tags = tangle((300, 90)), {"input": "it's <é>"}
    path = write(tmp_path / "e é.gpkg", edges, scene_of(edges.shape, UTM), tags=tags)
    box = (500_000, 4_998_000, 500_500, 4_999_000)
    inside = shapely.intersects(read_lines(path)[0], shapely.box(*box))
    assert len(pyogrio.raw.read(path, bbox=box)[2]) == inside.sum() > 0
    assert pyogrio.read_info(path)["layer_metadata"] == tags
    assert sqlite3.connect(path).execute("SELECT rtreecheck('rtree_edges_geom')").fetchone() == (
        "ok",
    )


@pytest.mark.parametrize("count", [1, 51, 52, 6000])
def test_an_index_of_any_depth_finds_features_and_survives_editing(tmp_path, count):
    corners = np.random.default_rng(count).uniform((5e5, 5e6), (501e3, 5001e3), (count, 2))
    boxes, path = shapely.box(*corners.T, *(corners + 9).T), tmp_path / "e.gpkg"
    with open_destination(path, scene_of((9, 9), UTM), WriteOptions()) as destination:
        layer = open_features(destination, Layer("boxes", "Polygon", {'a "b"': int}))
        for some in np.array_split(np.arange(count), 1 + count // 1000):
            layer.store(layer.encode(Features(boxes[some], {'a "b"': some})))
        layer.finish()
    area = shapely.box(*(corners[0] - 99), *(corners[0] + 99))
    inside = np.flatnonzero(shapely.intersects(boxes, area)).tolist()
    pyogrio.raw.write(
        path, shapely.to_wkb([area]), [np.array([count])], ['a "b"'], layer="boxes", append=True,
        geometry_type="Polygon", crs="EPSG:32631",
    )  # fmt: skip
    assert sorted(pyogrio.raw.read(path, bbox=area.bounds)[3][0]) == [*inside, count]
    checks = "SELECT rtreecheck('rtree_boxes_geom')", "PRAGMA integrity_check"
    with closing(sqlite3.connect(path)) as database:
        assert [database.execute(sql).fetchone() for sql in checks] == [("ok",)] * 2
        assert not database.execute("PRAGMA foreign_key_check").fetchall()


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    "crs",
    ["ESRI:54009", "EPSG:4979", "EPSG:8857", "OGC:CRS84", "+proj=laea +lon_0=3 +datum=WGS84", None],
)
def test_a_geopackage_holds_any_crs_or_none(tmp_path, crs):
    scene = scene_of((9, 9), UTM if crs else None)
    path = write(tmp_path / "e.gpkg", drawn((9, 9), [(1, 1, 8, 8)]), scene, crs=crs)
    info, (line,) = pyogrio.read_info(path), read_lines(path)[0]
    assert info["total_bounds"] == pytest.approx(line.bounds, rel=1e-14)
    assert bool(info["crs"]) == bool(crs)
    if crs:
        x, y = transform(info["crs"], "EPSG:32631", *line.xy)
        assert (min(x), max(y)) == pytest.approx((500_015, 4_999_985), abs=0.01)


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson"])
def test_no_edges_give_an_empty_layer(tmp_path, suffix):
    path = write(tmp_path / f"e{suffix}", np.zeros((1, 1), np.uint8), scene_of((1, 1), UTM))
    assert pyogrio.read_info(path)["features"] == 0


def test_geopackage_without_georeferencing_is_in_pixels(tmp_path):
    edges = drawn((9, 40), [(2, 4, 2, 34), (6, 4, 6, 9)])
    (line,), (metres,), _ = read_lines(write(tmp_path / "a.gpkg", edges, min_length=10))
    assert sorted(line.coords) == [(4.5, 2.5), (34.5, 2.5)] and np.isnan(metres)
    spaced = scene_of(edges.shape, spacing=(14, 3))
    assert read_lines(write(tmp_path / "b.gpkg", edges, spaced))[1].tolist() == [90, 15]


@pytest.mark.parametrize("location", [None, Geolocation.from_transform(None, Affine.scale(2))])
@pytest.mark.parametrize(
    ("name", "crs"), [("e.geojson", None), ("e.gpkg", "utm"), ("e.tif", "utm")]
)
def test_maps_need_georeferencing(tmp_path, location, name, crs):
    with pytest.raises(OutputError, match=r"scene\.tif has no georeferencing.*\.png"):
        write(tmp_path / name, drawn((5, 5)), scene_of((5, 5), location), crs=crs)


def test_geojson_refuses_a_crs_that_it_cannot_name(tmp_path):
    with pytest.raises(UsageError, match="gpkg"):
        write(
            tmp_path / "e.geojson", drawn((5, 5)), scene_of((5, 5), UTM), crs="+proj=laea +lon_0=3"
        )
