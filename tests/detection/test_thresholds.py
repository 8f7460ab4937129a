"""Each pixel's threshold, from its speckle and its distance to unknown ground."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from detector_kit import fields, speckled
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import sar_edges
from sar_edges.detection.estimation import LOCAL_SPECKLES
from sar_edges.detection.pipeline import detect_strips, redraw
from sar_edges.detection.plan import make_plan
from sar_edges.detection.predictors import make_predictor
from sar_edges.detection.settings import Settings
from sar_edges.detection.thinning import thin_edges
from sar_edges.detection.thresholds import distance_rings, high_thresholds
from sar_edges.models.metadata import model_info
from sar_edges.models.weights import with_metadata
from sar_edges.scenes import ReadOptions, open_scene
from sar_edges.simulation.speckle import speckle_intensity
from sar_edges.speckle import SENSORS, Speckle
from sar_edges.strip import Strip
from sar_edges.training.calibration import _Ground

FLAT = speckled(np.ones((210, 333)))


def flat(shape, looks, sensor="white"):
    generator = torch.Generator().manual_seed(1)
    return speckle_intensity(shape, looks, SENSORS[sensor], generator).sqrt().numpy()


def detect(image, model="gr", **options):
    return sar_edges.detect(image, model, scale="amplitude", stack=image.ndim == 3, **options)


def with_rises(rises):
    """`compact`, with these rises for every kind of speckle."""
    info = model_info("compact")
    kinds = np.prod([len(info.thresholds.axes[name]) for name in vars(Speckle())])
    return replace(info, thresholds=replace(info.thresholds, border=rises * kinds))


@pytest.fixture(scope="module")
def edges(tmp_path_factory):
    def run(rises, image=FLAT, **options):
        path = tmp_path_factory.mktemp("border") / "model.safetensors"
        path.write_bytes(with_metadata(with_rises(rises)))
        return detect(image, path, false_alarms=0.05, **options).edges

    return run


def test_only_the_rim_of_the_scene_and_of_nodata_is_changed(edges):
    image = FLAT.copy()
    image[:, 300:], image[100, 100:200:9] = np.nan, np.nan
    plain, raised = edges([], image), edges([9, 9, 9, 0, 0], image)
    rim = np.ones(FLAT.shape, bool)
    rim[16:-16, 16:284] = False
    assert plain[rim].mean() > 0.01 and not raised[rim].any()
    assert (raised == plain)[64:-64, 64:236].all()
    assert all(line.any() for line in (raised[17], raised[-21], raised[:, 17], raised[:, 282]))


def test_a_window_has_no_border_of_its_own(edges):
    window = edges([9] * 5, window=(150, 70, 183, 60))
    assert window[:16].any() and window[:, :16].any() and not window[:, -64:].any()


def test_a_floor_that_is_high_enough_is_not_raised():
    table = with_rises([40, 0.01, 0, 0, 0]).thresholds
    first, *others = high_thresholds(replace(table, floor=0.6), Speckle(30), None)
    assert first > 0.6 and others == pytest.approx([0.6] * 5)


@given(st.integers(0, 48), st.integers(0, 19), st.integers(0, 19))
def test_a_grid_of_speckle_is_looked_up_as_each_of_its_kinds(i, j, k):
    table = model_info("compact").thresholds
    axes = vars(LOCAL_SPECKLES).values()
    one = Speckle(*(axis.flat[index] for axis, index in zip(axes, (i, j, k), strict=True)))
    grid = high_thresholds(table, LOCAL_SPECKLES, 1e-3, 2)
    np.testing.assert_allclose(grid[i, j, k], high_thresholds(table, one, 1e-3, 2), rtol=1e-5)


@given(st.integers(0, 999))
def test_rings_count_the_distance_to_unknown_squares(seed):
    squares = np.random.default_rng(seed).random((40, 50)) > 0.002
    rings, _ = distance_rings(squares.repeat(4, 0).repeat(4, 1)[None], (4, 8, 16, 32))
    distance = 4 * ndimage.distance_transform_cdt(np.pad(squares, 1))[1:-1, 1:-1]
    assert (rings == np.searchsorted([4, 8, 16, 32], distance)).all()


@pytest.mark.parametrize("model", ["gr", "compact", "gr-cats-small"])
def test_calibrated_edges_round_holes_do_not_depend_on_where_the_work_is_cut(model):
    image = fields((530, 470))
    image[:, 300:] = flat((530, 170), 12)
    image[255:260, 20:], image[400:, :90] = np.nan, np.nan
    stack = np.stack([image, np.where(np.arange(470) < 200, np.nan, flat(image.shape, 20))])
    blended = not model_info(model).tile_independent
    source, options = image if blended else stack, {"false_alarms": 0.02, "precision": "float32"}
    options |= {"tile": 256} if blended else {}
    expected = detect(source, model, **options).edges
    assert expected.sum() > 1000
    if not blended:
        assert (detect(source, model, tile=96, threads=2, **options).edges == expected).all()
    with open_scene(source, ReadOptions(scale="amplitude", stack=not blended)) as scene:
        for rows in (range(235), range(275, 390)):
            strips = detect_strips(scene, Settings(model, **options), rows=rows)
            assert (np.concatenate([strip.is_edge for strip in strips]) == expected[rows]).all()


@pytest.mark.parametrize("model", ["gr", "compact"])
@pytest.mark.parametrize("calm_columns", [200, 800])
def test_the_rate_holds_on_each_part_of_a_mosaic(model, calm_columns):
    image = flat((1000, 1200), 2, "iw2")
    image[:, :calm_columns] = flat((1000, calm_columns), 30)
    edges = detect(image, model, false_alarms=3e-3).edges
    # The seam is a boundary, not flat speckle, and a network may draw it.
    for part in edges[:, : calm_columns - 64], edges[:, calm_columns + 32 :]:
        assert 3e-3 / 4 < part.mean() < 3e-3 * 2


@pytest.mark.parametrize(("looks", "sensor"), [(1, "iw3"), (4.4, "iw-grd"), (30, "white")])
def test_fields_do_not_raise_their_own_threshold(looks, sensor):
    board = np.indices((384, 384)) // 48
    ground = np.where(np.arange(384) < 144, 1, 1 + board.sum(0) % 2)
    result = detect(flat(ground.shape, looks, sensor) * ground, false_alarms=1e-3)
    even = thin_edges(result.strength, result.valid, result.zones[0].threshold, 3)
    assert (result.edges == even)[64:-64, 64:-64].all()


def test_the_rate_holds_where_dates_are_missing():
    stack = flat((6, 500, 800), 1)
    stack[1:, :, 400:] = np.nan
    edges = detect(stack, false_alarms=3e-3).edges
    assert edges[:, :400].mean() < 6e-3 and 1e-3 < edges[:, 400:].mean() < 6e-3


def test_calibration_measures_a_rise_beside_nodata_or_the_border_and_ignores_a_fall():
    ground = _Ground(make_predictor(model_info("gr")), 1e6)
    logits = np.random.default_rng(0).normal(-4, 0.1, ground.known.shape)
    (_, _, by_nodata, *_), (by_border, *_) = ground._rings
    logits.flat[by_nodata] += 1
    logits.flat[by_border] += 2
    for rings in ground._rings:
        logits.flat[rings[1]] -= 1
    maps = 1 / (1 + np.exp(-logits))
    rises = ground.rises(maps, maps[:, *ground.inner], 64)
    np.testing.assert_allclose(rises, [2, 0, 1, 0, 0], atol=0.1)


@pytest.mark.parametrize("options", [{}, {"false_alarms": 1e-2}, {"threshold": 0.2}])
def test_redrawing_gives_the_edges_of_a_new_run(options):
    image = fields((600, 300))
    image[:, 170:] = flat((600, 130), 12)
    with open_scene(image, ReadOptions(scale="amplitude")) as scene:
        plan = make_plan(scene, Settings("gr"))
        strips = list(detect_strips(scene, Settings("gr"), strength=True, amplitude=True))
    names = ("edges", "strength", "amplitude")
    whole = Strip(0, *(np.concatenate([getattr(each, name) for each in strips]) for name in names))
    plan, edges = redraw(whole, scene, plan, Settings("gr", **options))
    expected = detect(image, **options)
    assert plan.zones == expected.zones and (Strip(0, edges).is_edge == expected.edges).all()
