import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sar_edges.models.front_ends import GradientByRatio, GrChannels, LocalRatio, WideRatio
from sar_edges.models.model import build_model
from sar_edges.models.spec import ModelSpec
from sar_edges.simulation.speckle import add_speckle


def speckle(height, width, seed=0):
    flat = torch.ones(1, 1, height, width)
    return add_speckle(flat, generator=torch.Generator().manual_seed(seed)), flat


def gr_by_the_formula(amplitude, alpha):
    reach = math.ceil(alpha * math.log(10))
    padded = np.pad(amplitude.astype(float), reach, "edge")
    i, j = np.mgrid[-reach : reach + 1, -reach : reach + 1]
    weights = np.exp(-(abs(i) + abs(j)) / alpha)
    result = np.empty(amplitude.shape)
    for row, col in np.ndindex(amplitude.shape):
        window = padded[row : row + len(i), col : col + len(i)] * weights
        across = math.log(window[j > 0].sum() / window[j < 0].sum())
        down = math.log(window[i > 0].sum() / window[i < 0].sum())
        result[row, col] = math.hypot(across, down)
    return result


@given(st.integers(1, 20), st.integers(1, 20), st.floats(1, 8), st.integers(-12, 12))
def test_gr_is_the_formula_at_any_size_and_gain(height, width, alpha, exponent):
    amplitude, valid = speckle(height, width)
    found = GradientByRatio(alpha)(amplitude * 10.0**exponent, valid)[0, 0].numpy()
    assert found == pytest.approx(gr_by_the_formula(amplitude[0, 0].numpy(), alpha), abs=1e-4)


def test_gr_channels_have_the_published_means_on_flat_speckle():
    means = GrChannels()(*speckle(256, 256)).mean((0, 2, 3)).numpy()
    constants = [0.1745, 0.1790, 0.1835, 0.1895]
    assert means + constants == pytest.approx([0.19, 0.13, 0.10, 0.08], abs=0.007)


def test_gr_does_not_outline_a_hole():
    amplitude, valid = speckle(512, 64)
    valid[..., 32:] = 0
    gr = GradientByRatio(4)(amplitude * valid, valid)[0, 0]
    assert gr[:, 28:32].mean(0).max() < 1.15 * gr[:, 10:20].mean()


@pytest.mark.parametrize("front_end", [GrChannels(), LocalRatio(), WideRatio()])
@pytest.mark.parametrize("validity", [0.0, 1.0])
def test_zeros_stay_finite(front_end, validity):
    amplitude, valid = speckle(64, 64)
    amplitude[..., :40] = 0
    assert front_end(amplitude * validity, valid * validity).isfinite().all()


@given(st.integers(-12, 12))
def test_the_local_ratio_ignores_gain(exponent):
    amplitude, valid = speckle(48, 56)
    scaled = LocalRatio()(amplitude * 10.0**exponent, valid)
    assert torch.allclose(scaled, LocalRatio()(amplitude, valid), atol=1e-4)


def test_compact_sees_no_further_than_its_margin():
    torch.manual_seed(0)
    model = build_model(ModelSpec("compact", "ratio")).eval()
    amplitude = speckle(16, 320)[0].requires_grad_()
    model(amplitude)[..., 144:160].sum().backward()
    seen = amplitude.grad.abs().sum((0, 1, 2)).nonzero()
    assert model.margin - 16 < max(144 - seen.min(), seen.max() - 159) <= model.margin


def test_a_mirrored_compact_treats_left_and_right_alike():
    model = build_model(ModelSpec("compact", "ratio", 0.25, {"mirrored": True})).eval()
    amplitude = speckle(32, 48)[0]
    assert torch.allclose(model(amplitude.flip(-1)).flip(-1), model(amplitude), atol=1e-6)
