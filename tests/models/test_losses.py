import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sar_edges.models.losses import balanced_cross_entropy, dice, tracing, weighted


def row(*values):
    return torch.tensor(values, dtype=torch.float32).view(1, 1, 1, -1)


def test_balanced_loss_weighs_each_class_by_the_others_share_and_skips_ignored_pixels():
    strength, labels = row(0.8, 0.1, 0.2, 0.3, 0.99), row(1, 0, 0, 0, -1)
    expected = -3 / 4 * math.log(0.8) - 1.1 / 4 * math.log(0.9 * 0.8 * 0.7)
    assert balanced_cross_entropy([strength.logit()], labels, 1.1).item() == pytest.approx(expected)


def test_a_soft_label_counts_partly_as_each_class():
    soft = balanced_cross_entropy([row(2, -1)], row(0.5, 0))
    assert 2 * soft.item() == pytest.approx(
        balanced_cross_entropy([row(2, 2, -1, -1)], row(1, 0, 0, 0)).item()
    )


def test_pooled_shares_charge_an_image_without_edges():
    maps, labels = [torch.zeros(2, 1, 1, 2)], torch.cat([row(1, 0), row(0, 0)])
    assert balanced_cross_entropy(maps, labels)[1].item() == 0
    pooled = balanced_cross_entropy(maps, labels, pooled=True)
    assert pooled[1].item() == pytest.approx(2 / 4 * math.log(2))


def test_dice_is_one_when_perfect_and_skipped_without_edges():
    assert dice([row(30, -30, 30)], row(1, 0, -1)).item() == pytest.approx(1)
    assert dice([row(0, 0)], row(1, 0)).item() == pytest.approx((0.5 + 1 + 1) / (1 + 1))
    assert dice([row(3, 3)], row(0, 0)).item() == 0


def test_tracing_charges_thickness_and_texture_apart():
    labels = torch.zeros(1, 1, 9, 15)
    labels[..., 3] = 1
    thin = 60 * labels - 30
    thick, textured = thin.clone(), thin.clone()
    thick[..., 2] = textured[..., 4, 10] = 30
    boundary, texture = tracing([thin, thick, textured], labels)
    assert boundary[0].tolist() == pytest.approx([0, 9 * math.log(2), 0], abs=1e-4)
    assert texture[0].tolist() == pytest.approx([0, 0, -9 * math.log(8 / 9)], abs=1e-4)


def test_weighted_averages_images_and_sums_maps():
    assert weighted(torch.tensor([[1.0, 10], [3, 30]]), [1, 0.5]).item() == 12


@given(st.sampled_from([-1, 0, 0.3, 1]), st.sampled_from([-1, 0, 1]), st.floats(-1e4, 1e4))
def test_losses_and_gradients_stay_finite(most, one, logit):
    labels = torch.full((1, 1, 8, 8), float(most))
    labels[..., 0, 0] = one
    maps = [torch.full_like(labels, logit, dtype=torch.bfloat16, requires_grad=True)]
    losses = [balanced_cross_entropy(maps, labels), dice(maps, labels), *tracing(maps, labels)]
    total = sum(losses)
    total.backward()
    assert total.dtype == torch.float32
    assert total.isfinite().all() and maps[0].grad.isfinite().all()
