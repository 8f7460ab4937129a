"""The steps round the joint network: whitening, its compiled front end, 8 bits and oversampling."""

import numpy as np
import pytest
import torch
from scipy import ndimage

import sar_edges
from sar_edges.detection.local_ratios import local_ratios
from sar_edges.detection.plan import make_plan
from sar_edges.detection.settings import Settings
from sar_edges.detection.whitening import estimate_taps, whiten
from sar_edges.models.eight_bit import INPUT_STEP
from sar_edges.models.front_ends import PhaseRatio
from sar_edges.scenes import ReadOptions, open_scene
from sar_edges.simulation.speckle import speckle_field
from sar_edges.speckle import SENSORS


def slc(side, sensor="iw2", seed=0, sweep=0.007, carrier=0.0):
    field = speckle_field((side, side), SENSORS[sensor], torch.Generator().manual_seed(seed))
    rows, columns = np.ogrid[:side, :side]
    phase = np.pi * sweep * rows**2 + carrier * columns
    return (field.numpy() * np.exp(1j * phase)).astype(np.complex64)


def looks(amplitude):
    means = np.square(amplitude).reshape(len(amplitude) // 8, 8, -1, 8).mean((1, 3))
    return means.mean() ** 2 / means.var()


@pytest.mark.parametrize(("sweep", "carrier"), [(0, 0), (0.007, 0), (-0.005, 2.0)])
def test_whitening_adds_looks_wherever_the_spectrum_lies(sweep, carrier):
    samples = slc(384, sweep=sweep, carrier=carrier)
    amplitude, whitened = whiten(samples, estimate_taps([samples]))
    np.testing.assert_allclose(amplitude, abs(samples), rtol=1e-5)
    assert looks(whitened) > 1.35 * looks(amplitude)
    assert np.mean(whitened**2) == pytest.approx(1, abs=0.08)


def test_a_phase_that_means_nothing_is_left_alone():
    samples = (abs(slc(256)) * np.exp(1j * np.angle(slc(256, "white", 1)))).astype(np.complex64)
    amplitude, whitened = whiten(samples, estimate_taps([samples]))
    assert np.corrcoef(amplitude.ravel(), whitened.ravel())[0, 1] > 0.99


@pytest.mark.parametrize("gain", [1e-6, 1, 1e6])
def test_the_compiled_front_end_equals_the_one_in_torch(gain):
    valid = np.ones((96, 96), bool)
    valid[20:61, 33:] = valid[5, 5] = False
    amplitude, whitened = (abs(slc(96, seed=seed)) * valid * np.float32(gain) for seed in (0, 1))
    amplitude[70:74, 10:15] *= 100
    planes = (torch.tensor(each).float()[None, None] for each in (amplitude, valid, whitened))
    ours = local_ratios(amplitude, valid, whitened)
    for plane, theirs in zip(ours, PhaseRatio()(*planes), strict=False):
        np.testing.assert_allclose(plane, theirs[0], atol=2e-4)
    steps = local_ratios(amplitude, valid, whitened, eight_bit=True)[0]
    assert steps.dtype == np.int8 and abs(steps * INPUT_STEP - ours[0]).max() < 0.501 * INPUT_STEP


def block_of(image, model):
    with open_scene(image, ReadOptions(scale="amplitude")) as scene:
        return make_plan(scene, Settings(model)).block


@pytest.mark.parametrize("model", ["compact", "gr"])
@pytest.mark.parametrize(("factors", "order"), [((8, 8), 0), ((4, 4), 1), ((2, 10), 0)])
def test_enlarged_speckle_has_no_edges_but_its_steps(model, factors, order):
    small = np.random.default_rng(0).rayleigh(size=[768 // each for each in factors])
    flat = ndimage.zoom(small, factors, order=order)
    assert sar_edges.detect(flat, model, scale="amplitude").edges.mean() <= 1e-4
    stepped = flat * np.where(np.arange(len(flat))[:, None] < 400, 1, 5)
    edges = sar_edges.detect(stepped, model, scale="amplitude").edges
    assert edges[390:410].any(0).mean() > 0.85


def test_smooth_or_painted_ground_is_not_taken_for_enlarged_speckle():
    random = np.random.default_rng(0)
    scales = [ndimage.gaussian_filter(random.normal(size=(512, 512)), s) * s for s in (2, 8, 32)]
    assert block_of(np.exp(sum(scales)), "compact") == (1, 1)
    board = np.kron(np.indices((20, 20)).sum(0) % 2 * 5 + 1, np.ones((12, 12)))
    assert block_of(board, "compact") == (1, 1)
    assert block_of(abs(slc(256, "ew1")), "compact") == (1, 1)


def test_blocks_do_not_depend_on_tiles_or_windows():
    small = np.random.default_rng(0).rayleigh(size=(70, 90)) * np.where(np.arange(90) < 40, 1, 4)
    image, options = np.kron(small, np.ones((8, 8)))[3:, 1:], {"scale": "amplitude"}
    whole = sar_edges.detect(image, "gr", threshold=0.4, **options)
    part = sar_edges.detect(
        image, "gr", threshold=0.4, window=(201, 99, 300, 250), tile=100, **options
    )
    assert part.edges.any()
    np.testing.assert_array_equal(part.edges, whole.edges[99:349, 201:501])


@pytest.mark.parametrize("valid", [np.s_[20:], np.s_[:44]])
def test_whitening_keeps_the_power_of_a_cell_that_is_mostly_nodata(valid):
    samples, holed = slc(512), np.zeros((512, 64), np.complex64)
    holed[:, valid] = samples[:, :64][:, valid]
    whitened = whiten(holed, estimate_taps([samples]))[1]
    assert np.mean(whitened[:, 23:41] ** 2) == pytest.approx(1, abs=0.08)
