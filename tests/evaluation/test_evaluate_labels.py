import json

import numpy as np
import pytest
from label_kit import LAKE, SHORE, WATER, save_raster, save_scene, save_shapes


@pytest.fixture
def score(cli):
    def run(*arguments):
        result = cli("evaluate", *arguments, "--tolerance-pixels", 2, "--json")
        assert result.code == 0, result.err
        return json.loads(result.out)

    return run


@pytest.mark.parametrize("name", ["a.tif", "a.gpkg", "lakes.gpkg"])
def test_a_perfect_map_against_masks_and_polygons(score, tmp_path, name):
    edges = save_raster(tmp_path / "maps/a.tif", SHORE * 200, nodata=255)
    truth = tmp_path / "truth" / name
    save_raster(truth, WATER) if name == "a.tif" else save_shapes(truth, [LAKE])
    for maps in (edges, edges.parent):
        for labels in (truth, truth.parent):
            result = score(maps, "--truth", labels, "--no-nms")
            assert result["ods"] > 0.98 and result["outline_found"] > 0.98


def test_the_outline_found_does_not_mind_other_edges(cli, score, tmp_path):
    edges = SHORE * 200
    edges[:, 64:] = 0
    edges[5] = 250
    arguments = save_raster(tmp_path / "edges.tif", edges), "--no-nms", "--truth"
    mask = save_raster(tmp_path / "water.tif", WATER)
    result = score(*arguments, mask)
    assert result["outline_found"] == pytest.approx(0.5, abs=0.02) and result["ods"] < 0.52
    assert next(iter(result["methods"].values()))["ground_marked"] == pytest.approx(
        np.mean(edges > 0), abs=1e-3
    )
    printed = cli("evaluate", *arguments, mask).out
    assert "read as the boundaries between classes" in printed and "outline found" in printed
    lake = save_shapes(tmp_path / "lake.geojson", [LAKE])
    assert score(*arguments, lake)["ods"] == pytest.approx(2 / 3, abs=0.02)
    assert score(*arguments, lake, "--truth-outside", "background")["ods"] < 0.52


def test_a_model_on_one_scene_with_its_polygons(score, tmp_path):
    scene, lake = save_scene(tmp_path / "a.tif"), save_shapes(tmp_path / "b.gpkg", [LAKE])
    assert score("--model", "gr", "--data", scene, "--labels", lake)["ods"] > 0.9
