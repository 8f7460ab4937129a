import hashlib
import json
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pystac
import pytest
import shapely
from batch_kit import write_scene
from rasterio.transform import from_origin
from rasterio.warp import transform
from shapely.geometry import shape

import sar_edges
from sar_edges.outputs.stac import without_secrets


def item_of(source, folder, **options):
    (outcome,) = sar_edges.detect_batch(source, folder, model="gr", workers=0, **options).done
    return pystac.Item.from_file(f"{outcome.output}.json")


def test_an_item_has_footprint_time_and_provenance(tmp_path):
    times = {"start_datetime": "2024-01-23T08:47:48Z", "end_datetime": "2024-01-23T08:47:51Z"}
    source = write_scene(tmp_path / "a é.tif", tags=times)
    item = item_of(source, tmp_path / "out", strength=tmp_path / "maps", false_alarms=1e-3)
    corners = transform("EPSG:32631", "EPSG:4326", [500_000, 500_800], [4_999_360, 5_000_000])
    assert item.bbox == pytest.approx(np.transpose(corners).ravel(), abs=1e-5)
    assert shape(item.geometry).exterior.is_ccw
    assert item.datetime == datetime(2024, 1, 23, 8, 47, 48, tzinfo=UTC)
    assert times.items() < item.properties.items()
    assert item.properties["sar_edges:model"] == "gr"
    assert item.properties["sar_edges:false_alarms"] == 1e-3
    assert item.get_single_link("derived_from").target == source.as_uri()
    assert set(item.assets) == {"edges", "strength"}
    for asset in item.assets.values():
        digest = hashlib.sha256(Path(asset.get_absolute_href()).read_bytes())
        assert asset.extra_fields["file:checksum"] == f"1220{digest.hexdigest()}"


def test_what_the_input_does_not_give_is_not_claimed(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((9, 9), complex))
    item = item_of(tmp_path / "a.npy", tmp_path / "out")
    assert item.geometry is None
    assert "bbox" not in json.loads((tmp_path / "out/a.tif.json").read_text())
    assert item.properties["sar_edges:datetime_from"] == "file"


def test_a_footprint_is_cut_at_the_antimeridian(tmp_path):
    grid = {"crs": "EPSG:4326", "transform": from_origin(179.7, -16, 0.01, 0.01)}
    item = item_of(write_scene(tmp_path / "a.tif", **grid), tmp_path / "out")
    assert item.bbox == pytest.approx([179.7, -16.64, -179.5, -16])
    assert [part.area for part in shape(item.geometry).geoms] == pytest.approx([0.192, 0.32])


def test_a_footprint_round_a_pole_holds_it(tmp_path):
    grid = {"crs": "EPSG:3031", "transform": from_origin(-40_000, 32_000, 1000, 1000)}
    outline = shape(item_of(write_scene(tmp_path / "a.tif", **grid), tmp_path / "out").geometry)
    assert outline.is_valid
    assert shapely.contains_xy(outline, [-170, 0, 100], -89.9).all()


def test_addresses_lose_their_secrets():
    text = "cannot read https://me:p@ss@example.org/a.zip?sig=1&b=2 or /vsis3/b/c?x=1; why?"
    assert without_secrets(text) == "cannot read https://example.org/a.zip or /vsis3/b/c why?"
