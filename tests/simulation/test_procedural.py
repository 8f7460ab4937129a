import numpy as np
import pytest
import torch
from scipy import ndimage

from sar_edges.errors import RecipeError
from sar_edges.simulation.canvas import Canvas
from sar_edges.simulation.ground import Style, draw_ground
from sar_edges.simulation.scenes import SceneSampler


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_batches_are_well_formed(device):
    sampler = SceneSampler(48, device)
    batches = [sampler.batch(step, 3) for step in range(48)]
    amplitude, valid, labels = (torch.cat(parts) for parts in zip(*batches, strict=True))
    assert amplitude.shape == valid.shape == labels.shape == (144, 1, 48, 48)
    assert amplitude.isfinite().all() and amplitude.min() >= 0
    assert 0.8 < valid.mean() < 1
    assert (amplitude[valid == 0] == 0).all()
    assert torch.equal(labels < 0, valid == 0)
    assert 0.5 < labels.max() <= 1


def test_a_batch_depends_on_the_seed_and_step_alone():
    used = SceneSampler(32, seed=3)
    first = used.batch(0, 2)[0]
    assert torch.equal(used.batch(30, 2)[0], SceneSampler(32, seed=3).batch(30, 2)[0])
    assert torch.equal(used.batch(0, 2)[0], first)
    assert not torch.equal(SceneSampler(32, seed=4).batch(0, 2)[0], first)


def test_labels_lie_on_the_jumps_and_nowhere_else():
    canvas, style = Canvas(12, 96, torch.Generator().manual_seed(0)), Style(clutter=0)
    ground = draw_ground(canvas, style)
    checked = 0
    planes = torch.stack([canvas.steps, ground.points, ground.labels(style, looks=30)], 1).numpy()
    for steps, points, labels in planes:
        plain = ndimage.morphological_gradient(steps, 17) + ndimage.maximum_filter(points, 33) == 0
        assert labels[plain].max(initial=0) < 1e-3
        jumps = np.abs(np.diff(steps, axis=0)) > 6
        if jumps.any() and labels.any():
            assert np.median(labels[1:][jumps]) > 0.25
            checked += 1
    assert checked >= 3


def test_an_unknown_option_is_named():
    with pytest.raises(RecipeError, match="textur"):
        SceneSampler(32, textur=1)


@pytest.mark.parametrize("option", [{"detailed": 1.5}, {"sharpening": -1}])
def test_an_option_out_of_range_is_named(option):
    with pytest.raises(RecipeError, match=f": .*{next(iter(option))}"):
        SceneSampler(32, **option)


def test_sharpening_narrows_labels_only_at_many_looks():
    plain, sharp = Style(), Style(sharpening=0.3)
    ground = draw_ground(Canvas(4, 64, torch.Generator().manual_seed(0)), plain, parcels=4)
    assert torch.equal(ground.labels(plain), ground.labels(sharp))
    blurred, narrow = (ground.labels(style, looks=30) for style in (plain, sharp))
    assert narrow.square().sum() / narrow.sum() > 1.1 * blurred.square().sum() / blurred.sum()


def test_detailed_grounds_add_scenes_of_many_looks():
    def smooth_share(sampler):
        amplitude = torch.cat([sampler.batch(step, 2)[0] for step in range(sampler.round)])
        steps = (amplitude + 1e-3).log().diff().abs().flatten(1).median(1).values
        return (steps < 0.16).float().mean()

    assert smooth_share(SceneSampler(32, detailed=10)) > 0.3 + smooth_share(SceneSampler(32))
