import numpy as np
import pytest
import torch
from scipy import ndimage

from sar_edges.errors import RecipeError
from sar_edges.simulation.canvas import Canvas
from sar_edges.simulation.ground import Style, draw_ground
from sar_edges.simulation.labels import draw_labels
from sar_edges.simulation.scenes import ProceduralScenes, SceneSampler


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_batches_are_well_formed(device):
    sampler = SceneSampler(48, device)
    batches = [sampler.batch(step, 3) for step in range(48)]
    amplitude, valid, labels, _ = (torch.cat(parts) for parts in zip(*batches, strict=True))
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
    planes = torch.stack([ground.steps, ground.stripes, draw_labels(ground, style, 30)], 1).numpy()
    for steps, stripes, labels in planes:
        plain = ndimage.morphological_gradient(steps, 17) + ndimage.maximum_filter(stripes, 17) == 0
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
    assert torch.equal(draw_labels(ground, plain), draw_labels(ground, sharp))
    blurred, narrow = (draw_labels(ground, style, 30) for style in (plain, sharp))
    assert narrow.square().sum() / narrow.sum() > 1.1 * blurred.square().sum() / blurred.sum()


def test_detailed_grounds_add_scenes_of_many_looks():
    def smooth_share(sampler):
        amplitude = torch.cat([sampler.batch(step, 2)[0] for step in range(sampler.round)])
        steps = (amplitude + 1e-3).log().diff().abs().flatten(1).median(1).values
        return (steps < 0.16).float().mean()

    assert smooth_share(SceneSampler(32, detailed=10)) > 0.3 + smooth_share(SceneSampler(32))


def test_stacks_have_several_channels_and_one_label():
    sampler = SceneSampler(32, stacks=3, phase=1)
    batches = [sampler.batch(step, 4) for step in range(sampler.round)]
    assert sum(batch.amplitude.shape[1] > 1 for batch in batches) == 15
    for amplitude, valid, labels, whitened in batches:
        assert amplitude.shape == valid.shape == whitened.shape
        assert torch.equal(labels < 0, valid.sum(1, keepdim=True) == 0)
        assert whitened.isfinite().all() and (whitened[valid == 0] == 0).all()
    assert any(not torch.equal(batch.amplitude, batch.whitened) for batch in batches)


def test_a_thin_stripe_is_one_edge_and_a_wide_one_is_two():
    canvas = Canvas(2, 33, torch.Generator().manual_seed(0))
    canvas.stripe(canvas.x, torch.tensor([3.0, 9.0]).view(2, 1, 1), torch.tensor(-6.0))
    assert canvas.seen[:, 0, 16].tolist() == [-6, -6]
    assert canvas.stripes[:, 0, 16].tolist() == [6, 0]
    assert canvas.steps[:, 0, 16].tolist() == [0, -6]


def test_the_data_set_feeds_a_loader():
    scenes = ProceduralScenes(5, size=32, seed=1)
    batches = list(torch.utils.data.DataLoader(scenes, batch_size=4))
    assert [tuple(amplitude.shape) for amplitude, *_ in batches] == [(4, 1, 32, 32), (1, 1, 32, 32)]
    assert len(list(scenes)) == 5
    assert torch.equal(batches[1][0][0], ProceduralScenes(9, size=32, seed=1)[4][0])
