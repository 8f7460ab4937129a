import threading
import tracemalloc

import numpy as np
import pytest
import torch
from detector_kit import fields, speckled, untrained
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import sar_edges
from sar_edges.detection.pipeline import detect_strips
from sar_edges.detection.plan import Plan, make_plan
from sar_edges.detection.predictors import Predictor
from sar_edges.detection.ratio import gr_strength
from sar_edges.detection.settings import Settings
from sar_edges.detection.thinning import thin_edges
from sar_edges.errors import InputError, UsageError
from sar_edges.models.weights import load_model
from sar_edges.scenes import ReadOptions, Scene, open_scene
from sar_edges.speckle import Speckle

IMAGE = fields((331, 405))


def detect(image, model, **options):
    return sar_edges.detect(image, model, scale="amplitude", device="cpu", **options)


def in_torch(model, image, alpha=None):
    tensors = (torch.tensor(each)[None, None] for each in (np.nan_to_num(image), image == image))
    with torch.no_grad():
        return load_model(model, alpha)(*tensors)[0, 0].numpy() * (image == image)


@pytest.fixture(scope="module", params=["gr", "compact"])
def whole(request):
    """A model, a threshold that gives many edges, and its result in one tile."""
    threshold = float(np.quantile(detect(IMAGE, request.param, threshold=1).strength, 0.93))
    return request.param, threshold, detect(IMAGE, request.param, threshold=threshold, tile=512)


def test_the_strength_is_the_torch_model_s(whole):
    model, _, result = whole
    expected = in_torch(model, IMAGE)
    exact = detect(IMAGE, model, precision="float32")
    np.testing.assert_allclose(exact.strength, expected, atol=2e-5)
    assert np.abs(result.strength - expected).mean() < 0.003  # in 8 bits, if the model has them
    assert (result.valid == np.isfinite(IMAGE)).all()
    assert result.edges.mean() > 0.003 and not result.edges[~result.valid].any()


@pytest.mark.parametrize("alpha", [1, 2.5, 8])
def test_the_gr_kernel_equals_the_front_end_at_any_scale(alpha):
    image = fields((60, 600))
    image[:, 540:] = 0
    strength = gr_strength(np.nan_to_num(image), image == image, alpha) * (image == image)
    np.testing.assert_allclose(strength, in_torch("gr", image, alpha), atol=2e-5)


@pytest.mark.parametrize(("tile", "threads"), [(50, 1), (128, 3), (None, 2)])
def test_edges_depend_on_neither_tiles_nor_threads(whole, tile, threads):
    model, threshold, expected = whole
    result = detect(IMAGE, model, threshold=threshold, tile=tile, threads=threads)
    assert (result.edges == expected.edges).all()
    np.testing.assert_allclose(result.strength, expected.strength, atol=1e-6)


@pytest.mark.parametrize("window", [(211, 197, 90, 101), (0, 3, 7, 300), (404, 330, 1, 1)])
def test_a_window_has_the_edges_of_the_whole(whole, window):
    model, threshold, expected = whole
    column, row, width, height = window
    result = detect(IMAGE, model, threshold=threshold, window=window)
    assert (result.edges == expected.edges[row : row + height, column : column + width]).all()


def test_blocks_of_rows_hold_the_edges_their_strength_and_the_amplitude(whole):
    model, threshold, expected = whole
    settings = Settings(model, threshold=threshold, device="cpu")
    with open_scene(IMAGE, ReadOptions(scale="amplitude", window=(5, 10, 400, 321))) as scene:
        [strip] = detect_strips(scene, settings, rows=range(90, 200), amplitude=True)
    place = np.s_[100:210, 5:]
    levels = np.floor(1.5 + 253 * expected.strength) * expected.edges
    assert (strip.row, strip.strength) == (90, None)
    assert (strip.edges == np.where(expected.valid, levels, 255)[place]).all()
    assert (strip.amplitude == np.nan_to_num(IMAGE)[place]).all()


def test_a_network_s_edges_are_those_that_calibration_counts():
    result = detect(IMAGE, "compact", threshold=0.05, tile=128)
    assert (result.edges == thin_edges(result.strength, result.valid, 0.05, 1)).all()


@given(st.integers(1, 20), st.integers(1, 20), st.sampled_from(["gr", "compact"]))
def test_any_size_works(height, width, model):
    result = detect(speckled(np.ones((height, width))), model)
    assert result.edges.shape == (height, width) and result.valid.all()
    assert ((result.strength >= 0) & (result.strength <= 1)).all()


def test_gr_keeps_its_rate_along_borders_and_holes():
    rim = np.ones((200, 4000), bool)
    rim[8:-8] = False
    for image in (speckled(np.ones(rim.shape)), speckled(np.ones(rim.shape).T)):
        holed = np.pad(image, 20, constant_values=np.nan)
        for edges in (
            detect(image, "gr", false_alarms=3e-3).edges,
            detect(holed, "gr", false_alarms=3e-3).edges[20:-20, 20:-20],
        ):
            edges = edges.T if len(edges) > 200 else edges
            assert edges[rim].mean() < 4.5e-3 and edges[~rim].mean() > 2e-3


@pytest.mark.parametrize("degrees", [0, 20, 35, 45, 135])
def test_gr_draws_a_strong_step_in_speckle_as_one_line(degrees):
    rows, columns = np.indices((300, 300)) - 150
    distance = columns * np.cos(np.radians(degrees)) + rows * np.sin(np.radians(degrees))
    edges = detect(speckled(np.where(distance > 0, 3, 1)), "gr", threshold=0.36).edges
    assert ndimage.label(edges, np.ones((3, 3)))[1] == 1 and edges.sum() > 280


def made_scene(shape, read, **more):
    return Scene("made", shape, [read], "made", **more)


def flat(window):
    return np.ones(window.shape, np.float32), np.ones(window.shape, bool)


def test_each_row_is_read_once_from_the_top():
    rows = []

    def read(window):
        rows.extend(range(window.row, window.row + window.height))
        return flat(window)

    scene, settings = made_scene((1500, 90), read), Settings("gr", threshold=0.3)
    plan = make_plan(scene, settings)  # which reads a sample of a fixed size
    rows.clear()
    strips = list(detect_strips(scene, settings, plan=plan))
    assert rows == list(range(1500))
    assert [strip.row for strip in strips] == [0, *np.cumsum([s.height for s in strips])[:-1]]


def test_memory_does_not_grow_with_the_height():
    def peak(height):
        tracemalloc.start()
        for _ in detect_strips(
            made_scene((height, 300), flat), Settings("gr", threshold=0.3, threads=1)
        ):
            pass
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(4096) * 1.3 > peak(40_960)


def test_a_failed_read_is_raised_and_leaves_no_threads():
    def read(window):
        if window.row > 900:
            raise InputError("cut short")
        return flat(window)

    before = threading.active_count()
    with pytest.raises(InputError, match="cut short"):
        list(detect_strips(made_scene((2000, 400), read), Settings("gr", threshold=0.3, threads=2)))
    assert threading.active_count() == before


def test_each_zone_of_speckle_has_its_own_threshold():
    image = speckled(np.ones((200, 400)))
    zones = ((0, Speckle(1, 0.5, 0.5)), (200, Speckle(4)))
    scene = made_scene(image.shape, lambda w: (image[w.slices], flat(w)[1]), speckle_zones=zones)
    settings = Settings("gr", false_alarms=1e-4)
    first, second = make_plan(scene, settings).zones
    [strip] = detect_strips(scene, settings)
    assert first.threshold > second.threshold
    assert not strip.is_edge[:, :200].any() and strip.is_edge[:, 200:].mean() > 0.01


def test_a_network_that_sees_the_whole_tile_leaves_no_seams(tmp_path):
    model = untrained(tmp_path, "cats")
    image = np.tile(speckled(np.ones((16, 16))), (3, 40))
    image[:, 480:] *= speckled(np.ones((48, 160)), 1) ** 4  # shifts the statistics of some tiles
    result = detect(image, model, threshold=0.5, tile=128)
    # The image repeats every 16 columns, so only the tiling changes the strength between repeats.
    repeats = result.strength[:, 128:352].reshape(48, -1, 16)
    steps = np.abs(np.diff(repeats, axis=1)).mean((0, 2))
    assert 0 < steps.max() < 0.4 * steps.sum()
    part = detect(image, model, threshold=0.5, tile=128, window=(250, 7, 100, 30))
    assert (part.strength == result.strength[7:37, 250:350]).all()
    assert (part.edges == result.edges[7:37, 250:350]).all()


def test_an_optical_network_takes_a_colour_picture(tmp_path):
    model = untrained(tmp_path, "hed", "optical")
    picture = np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8)
    with torch.no_grad():
        expected = load_model(model)(torch.tensor(picture).permute(2, 0, 1)[None].float())
    np.testing.assert_allclose(
        sar_edges.detect(picture, model, device="cpu").strength, expected[0, 0], atol=1e-3
    )


def test_a_data_array_comes_out_with_its_coordinates():
    xarray = pytest.importorskip("xarray")
    coords = {"y": -10.0 * np.arange(331), "x": 5.0 * np.arange(405)}
    result = detect(xarray.DataArray(IMAGE, coords, ("y", "x")), "gr", window=(20, 30, 90, 80))
    assert result.edges.dims == ("y", "x") and result.strength.x[0] == 100 == -result.valid.y[0] / 3
    assert (result.edges.values == detect(IMAGE, "gr", window=(20, 30, 90, 80)).edges).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": 0.2, "false_alarms": 1e-4}, "not both"),
        ({"threshold": float("nan")}, "--threshold"),
        ({"false_alarms": 5}, "--false-alarms"),
        ({"tile": 0}, "--tile"),
        ({"threads": 1.5}, "--threads"),
        ({"device": "tpu"}, "--device"),
        ({"device": "cuda:99"}, "CUDA devices"),
        ({"precision": "int4"}, "--precision"),
        ({"treshold": 0.2}, "choose from.*threshold"),
    ],
)
def test_wrong_options_are_named(options, message):
    with pytest.raises(UsageError, match=message):
        sar_edges.detect(IMAGE, "gr", scale="amplitude", **options)


def test_a_model_in_memory_runs_as_it_is_now():
    model, expected = load_model("compact"), detect(IMAGE, "compact", precision="float32")
    result = detect(IMAGE, model)
    np.testing.assert_allclose(result.strength, expected.strength, atol=2e-5)
    assert result.zones == expected.zones
    with torch.no_grad():
        model.network.head.bias += 1
    assert (detect(IMAGE, model.train()).strength > result.strength)[result.valid].all()
    assert model.training and model.network.head.bias.requires_grad
    assert (detect(IMAGE, load_model("gr", 2)).edges == detect(IMAGE, "gr", alpha=2).edges).all()


def test_complex_samples_reach_a_predictor_unchanged_however_they_wait(monkeypatch):
    parts = np.random.default_rng(0).integers(-32768, 32768, (1500, 4200, 2)).astype(np.float32)
    parts[700, 50], parts[900, 3000] = 0.5, 40_000  # no pairs of int16
    image = parts.view(np.complex64)[..., 0]
    predictor = Predictor(lambda z, *_: abs(z[0].real) / 1e5, 8, 4, 4, 1, None, uses_phase=True)
    monkeypatch.setattr(Plan, "predictor", lambda *_: predictor)

    def read(window, phase=False):
        return (np.copy if phase else abs)(image[window.slices]), flat(window)[1]

    scene = made_scene(image.shape, read, is_complex=True, is_complex_int16=True)
    strips = detect_strips(scene, Settings("gr", threshold=0.9), strength=True)
    assert (np.concatenate([strip.strength for strip in strips]) == abs(image.real) / 1e5).all()
