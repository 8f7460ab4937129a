"""The bundled models keep their promises, on simulated and on real scenes."""

from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import ndimage
from skimage.filters import threshold_otsu
from torch.utils.flop_counter import FlopCounterMode

import sar_edges
from bench.false_alarms import flat_intensities, marked
from sar_edges.models.metadata import bundled_names, model_info
from sar_edges.models.weights import load_model
from sar_edges.recipes import check_recipe, load_recipe
from sar_edges.scenes import open_scene
from sar_edges.training.recipe import Recipe

ROOT = Path(__file__).parents[2]
SEA = np.s_[320:420, 10:380], np.s_[330:480, 950:1390], np.s_[420:490, 520:900]


@pytest.fixture(scope="module")
def flats():
    return dict(flat_intensities(1200))


@pytest.mark.parametrize("name", bundled_names())
def test_each_is_calibrated_has_a_card_and_finds_a_step(name, flats):
    info = model_info(name)
    assert info.thresholds is not None
    assert info.margin == load_model(name).margin
    assert (ROOT / "models" / f"{name}.md").is_file()
    step = flats["1 look, white"][:96, :96] * np.where(np.arange(96) < 48, 1, 16)
    edges = sar_edges.detect(step, name, scale="intensity").edges
    assert edges[:, 45:51].any(1).mean() > 0.9


@pytest.mark.parametrize("model", ["compact", "gr"])
@pytest.mark.parametrize("kind", ["1 look, IW1", "4.4 looks, IW GRD", "30 looks, white"])
def test_the_false_alarm_rate_holds(model, kind, flats):
    assert 0.5e-3 <= marked(flats[kind], model, 1e-3) <= 2e-3
    assert marked(flats[kind], model, None) <= 1e-4


@pytest.mark.parametrize("model", [name for name in bundled_names() if name != "gr"])
@pytest.mark.parametrize("kind", ["1 look, white", "30 looks, white"])
def test_the_border_of_a_chip_adds_no_false_alarms(model, kind, flats):
    chips = [flats[kind][top : top + 300, :300] for top in (0, 300, 600)]
    assert np.mean([marked(chip, model, 1e-3) for chip in chips]) <= 2e-3
    assert marked(chips[0], model, None) == 0


@pytest.mark.parametrize("model", bundled_names())
@pytest.mark.parametrize("kind", ["1 look, white", "1 look, IW3", "1 look, EW1"])
def test_nodata_is_not_outlined(model, kind, flats):
    rows, columns = np.indices((400, 400))
    holed = np.where(columns < 100 + rows / 5, np.nan, flats[kind][:400, :400])
    assert marked(holed, model, None) <= 2e-4


@pytest.mark.parametrize("model", ["compact", "gr"])
@pytest.mark.parametrize("slope", [0.01, 0.2])
def test_a_resampled_fringe_is_not_outlined(model, slope, flats):
    rows, columns = np.indices((400, 400))
    covered = np.clip((columns - 20 - slope * rows) / 2, 0, 1)
    assert marked(flats["30 looks, white"][:400, :400] * covered**2, model, None) == 0


def test_compact_bsds_keeps_within_its_arithmetic():
    with FlopCounterMode(display=False) as counter:
        load_model("compact-bsds")(torch.ones(1, 1, 64, 64))
    assert counter.get_total_flops() / 2 / 64**2 <= 45_000


def test_the_sample_scene_gives_a_picture(cli, tmp_path):
    result = cli("detect", ROOT / "data" / "sample.tif", "-o", tmp_path / "edges.png")
    assert result.code == 0
    assert (tmp_path / "edges.png").read_bytes().startswith(b"\x89PNG")


def test_the_azores_coast_is_drawn_and_the_sea_is_nearly_empty(data_dir):
    path = next((data_dir / "s1-slc-azores").glob("*.tiff"))
    edges = sar_edges.detect(path).edges
    assert np.concatenate([edges[box].ravel() for box in SEA[:2]]).mean() <= 1e-3
    # The coast, found without any model: the outline of the one large bright area.
    with open_scene(path) as scene:
        smooth = ndimage.gaussian_filter(np.log(scene.read(scene.window)[0][0] + 5), (2, 4))
    parts, _ = ndimage.label(smooth < threshold_otsu(smooth))
    sea = ndimage.binary_opening(parts == parts[380, 200], iterations=3)
    coast = ndimage.binary_fill_holes(sea) & ~ndimage.binary_erosion(sea, border_value=1)
    coast[350:] = False
    assert (ndimage.distance_transform_edt(~edges)[coast] <= 5).mean() > 0.85


@pytest.mark.parametrize("date", range(1, 6))
def test_flat_forest_is_empty(data_dir, date):
    result = sar_edges.detect(data_dir / "s1-slc-stacks" / f"ramb_{date}.npy", scale="amplitude")
    assert result.edges[5:75, 5:250].mean() <= 1e-3
    assert result.edges[90:150].any(0).mean() > 0.98  # the river's banks


@pytest.mark.parametrize("name", [name for name in bundled_names() if name != "gr"])
def test_each_network_holds_a_recipe_that_reads(name):
    info = model_info(name)
    recipe = check_recipe(info.recipe, Recipe, name)
    assert recipe.run.calibration_floor == info.thresholds.floor


@pytest.mark.parametrize("path", sorted(ROOT.glob("models/*.toml")), ids=lambda path: path.stem)
def test_no_bundled_recipe_trains_on_held_out_images(path):
    assert load_recipe(path, Recipe, ["data.sources=any"]).data.split == "fit"


def test_zeros_of_coarse_quantisation_leave_the_rate_alone(flats):
    exact, rounded = (
        marked(flats[kind], "compact", 1e-2)
        for kind in ("1 look, IW3", "1 look, IW3, whole numbers of mean 30")
    )
    assert rounded == pytest.approx(exact, rel=0.2)
