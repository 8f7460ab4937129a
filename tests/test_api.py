import pickle
from pathlib import Path

import geopandas
import numpy as np
import pytest
import rasterio
from batch_kit import UTM, contents, write_scene
from manual_kit import ROOT
from rasterio.control import GroundControlPoint

import sar_edges
from sar_edges import maps
from sar_edges.errors import OutputError, UsageError

KINDS = ("tif", "gpkg", "geojson", "png")
DEM_GRID = rasterio.Affine(0.1, 0, 2.3, 0, -0.1, 55.5)


@pytest.fixture(autouse=True)
def scene(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    return write_scene("a.tif", (300, 120))


@pytest.mark.parametrize("options", [{}, {"min_length": 200.0, "false_alarms": 0.01}])
def test_save_writes_what_the_command_does_after_the_source_is_gone(cli, scene, options):
    flags = [
        word for name, value in options.items() for word in ("--" + name.replace("_", "-"), value)
    ]
    outputs = [word for kind in KINDS for word in ("-o", f"command/e.{kind}")]
    cli("detect", scene, *outputs, "--strength", "command/s.tif", "--model", "gr", *flags)
    result = sar_edges.detect(scene, "gr", **options)
    scene.unlink()
    result.save(*(f"saved/e.{kind}" for kind in KINDS))
    result.save_strength("saved/s.tif")
    assert contents(Path("saved")) == contents(Path("command"))
    with rasterio.open("command/e.tif") as raster:
        np.testing.assert_array_equal(raster.read(1) > 0, result.edges)


def test_save_is_as_careful_as_the_command(scene):
    result = sar_edges.detect(scene, "gr")
    result.save("e.tif")
    with pytest.raises(OutputError, match="exists"):
        result.save("e.tif")
    with pytest.raises(OutputError, match="is an input"):
        result.save(scene, overwrite=True)
    with pytest.raises(UsageError, match="no option 'threshold'"):
        result.save("f.tif", threshold=0.5)
    with pytest.raises(UsageError, match="save"):
        sar_edges.detect(scene, "gr", crs="utm")
    result.save("e.tif", overwrite=True, crs="EPSG:4326")
    with rasterio.open("e.tif") as raster:
        assert raster.crs == "EPSG:4326"


def test_geopandas_takes_the_lines_that_a_geopackage_holds(scene):
    result = sar_edges.detect(scene, "gr", false_alarms=0.01)
    result.save("e.gpkg", min_contrast=3)
    lines, saved = result.lines(min_contrast=3), geopandas.read_file("e.gpkg")
    assert 0 < len(saved) < len(result.lines()["geometry"])
    assert geopandas.GeoDataFrame(lines, crs=lines.crs).geom_equals_exact(saved, 0).all()
    frame = geopandas.GeoDataFrame.from_features(lines)
    assert frame.contrast_db.tolist() == saved.contrast_db.tolist()


def test_a_result_knows_its_place(scene):
    result = sar_edges.detect(scene, "gr", window=(10, 20, 100, 50))
    assert (result.crs, result.gcps) == (UTM["crs"], [])
    assert result.transform @ (0, 0) == (500_100, 4_999_800)
    assert result.plot().images[0].get_extent() == [500_100, 501_100, 4_999_300, 4_999_800]

    corners = [(row, col) for row in (0, 64) for col in (0, 80)]
    gcps = [GroundControlPoint(row, col, 4 + col / 1e4, 52 - row / 1e4) for row, col in corners]
    write_scene("b.tif", crs="EPSG:4326", gcps=gcps)
    result = sar_edges.detect("b.tif", "gr", window=(10, 20, 50, 40))
    assert result.transform is None and result.gcps[0][:4] == (-20, -10, 4, 52)
    assert result.plot().get_xlabel() == "column"


@pytest.mark.parametrize("options", [{"threshold": 0.1}, {"false_alarms": 0.01}])
def test_another_threshold_equals_a_new_run_and_leaves_the_first(scene, options):
    first, fresh = sar_edges.detect(scene), sar_edges.detect(scene, **options)
    edges = first.edges.copy()
    scene.unlink()
    other = first.with_threshold(**options)
    np.testing.assert_array_equal(other.edges, fresh.edges)
    np.testing.assert_array_equal(first.edges, edges)
    np.testing.assert_array_equal(other.with_threshold().edges, edges)
    other.save("other.tif")
    fresh.save("fresh.tif")
    assert Path("other.tif").read_bytes() == Path("fresh.tif").read_bytes()


def test_a_loaded_model_runs_with_the_weights_that_it_holds(scene):
    model = sar_edges.load_model("gr-hed-small")
    by_name = sar_edges.detect(scene, "gr-hed-small", precision="float32")
    loaded = sar_edges.detect(scene, model, precision="float32")
    np.testing.assert_allclose(loaded.strength, by_name.strength, atol=1e-3)
    assert loaded.zones == by_name.zones
    loaded.save("e.tif")
    for weights in model.parameters():
        weights.data.zero_()
    assert np.ptp(sar_edges.detect(scene, model, precision="float32").strength) < 1e-6
    with pytest.raises(UsageError, match="save the loaded model"):
        sar_edges.detect_batch(scene, "out", model=model)


def test_lines_on_a_dem_can_be_saved_after_the_product_is_closed(cli):
    with rasterio.open("dem.tif", "w", "GTiff", 9, 9, 1, "EPSG:4326", DEM_GRID, "int16") as dem:
        dem.write(np.full((9, 9), 300, np.int16), 1)
    product = ROOT / "data/coast.zip"
    terrain = ("--dem", "dem.tif", "--dem-datum", "ellipsoid")
    cli("detect", product, "-o", "command/e.gpkg", "--model", "gr", *terrain)
    sar_edges.detect(product, "gr", dem="dem.tif", dem_datum="ellipsoid").save("saved/e.gpkg")
    assert contents(Path("saved")) == contents(Path("command")) != {}


def test_a_result_can_leave_its_process(scene):
    result = sar_edges.detect(scene, "gr")
    copy = pickle.loads(pickle.dumps(result))
    assert (copy.edges == result.edges).all() and copy.transform == result.transform
    with pytest.raises(UsageError, match="pickled"):
        copy.save("e.tif")


def test_a_scene_too_large_for_memory_names_the_streaming_calls(scene, monkeypatch):
    monkeypatch.setattr(maps, "free_memory", lambda: 100_000)
    with pytest.raises(sar_edges.SarEdgesError, match=r"detect_batch.*detect_to_file"):
        sar_edges.detect(scene, "gr")
    assert sar_edges.detect(scene, "gr", window=(0, 0, 90, 90)).edges.any()
