import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from sar_edges.errors import UsageError
from sar_edges.simulation.speckle import (
    add_complex_speckle,
    add_speckle,
    look_weights,
    quick_speckle,
)
from sar_edges.speckle import SENSORS, Spectrum

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


def intensity(looks, sensor, device="cpu", seed=0):
    generator = torch.Generator(device).manual_seed(seed)
    flat = torch.full((384, 384), 3.0, device=device)
    return add_speckle(flat, looks, SENSORS[sensor], generator).cpu().numpy() ** 2 / 9


def neighbour_correlations(image):
    pairs = ((image[1:], image[:-1]), (image[:, 1:], image[:, :-1]))
    return [np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in pairs]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("sensor", ["white", "iw1"])
@pytest.mark.parametrize("looks", [1, 2, 4.4, 12])
def test_intensity_follows_the_gamma_law(looks, sensor, device):
    image = intensity(looks, sensor, device)
    assert image.mean() == pytest.approx(1, abs=0.015)
    assert image.mean() ** 2 / image.var() == pytest.approx(looks, rel=0.03)
    assert stats.kstest(image.ravel(), stats.gamma(looks, scale=1 / looks).cdf).statistic < 0.01


@pytest.mark.parametrize(
    ("sensor", "expected"),
    [("white", (0, 0)), ("iw1", (0.44, 0.18)), ("iw3", (0.41, 0.39)), ("ew1", (0.69, 0.39))],
)
def test_neighbours_correlate_as_sentinel_1s_do(sensor, expected):
    assert [axis.correlation() for axis in SENSORS[sensor]] == pytest.approx(expected, abs=0.006)
    assert neighbour_correlations(intensity(1, sensor)) == pytest.approx(expected, abs=0.02)


def test_complex_speckle_is_circular():
    generator = torch.Generator().manual_seed(0)
    field = add_complex_speckle(torch.full((384, 384), 2.0), SENSORS["iw2"], generator).numpy()
    assert np.mean(abs(field) ** 2) == pytest.approx(4, rel=0.02)
    assert abs(np.mean(field**2)) < 0.08
    assert abs(np.mean(field)) < 0.03


def test_opposite_borders_are_independent():
    generator = torch.Generator().manual_seed(0)
    images = add_speckle(torch.ones(200, 16, 64), 1, SENSORS["ew1"], generator).numpy()
    assert abs(np.corrcoef(images[:, 0].ravel(), images[:, -1].ravel())[0, 1]) < 0.05


def test_the_seed_decides():
    assert np.array_equal(intensity(2, "iw1", seed=1), intensity(2, "iw1", seed=1))
    assert not np.array_equal(intensity(2, "iw1", seed=1), intensity(2, "iw1", seed=2))


def test_quick_speckle_has_the_statistics_of_the_exact_kind():
    image = quick_speckle((384, 384), 30, SENSORS["iw1"], torch.Generator().manual_seed(0)).numpy()
    assert stats.kstest(image.ravel(), stats.gamma(30, scale=1 / 30).cdf).statistic < 0.01
    assert neighbour_correlations(image) == pytest.approx((0.44, 0.18), abs=0.025)


@given(st.floats(1, 200))
def test_look_weights_give_the_looks(looks):
    weights = np.array(look_weights(looks))
    assert weights.min() >= -1e-9
    assert (weights.sum(), 1 / (weights**2).sum()) == pytest.approx((1, looks))


@given(st.floats(0, 0.95), st.floats(0.5, 1))
def test_a_spectrum_is_found_for_any_correlation(correlation, window):
    found = Spectrum.with_correlation(correlation, window)
    assert found.correlation() == pytest.approx(correlation, abs=0.005)


def test_less_than_one_look_is_refused():
    with pytest.raises(UsageError, match="looks"):
        add_speckle(torch.ones(4, 4), 0.5)
