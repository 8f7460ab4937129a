from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from toy_data import box, boxes, toy_recipe

from sar_edges.training.batches import prefetched
from sar_edges.training.crops import PackedImages, choose_views, cut_pixels, draw_labels, trace
from sar_edges.training.recipe import Augment
from sar_edges.training.sources import open_source

CPU = torch.device("cpu")
EIGHT = np.ones((3, 3))
RICH = {"angles": 360, "scales": [0.5, 2], "aspect": 1.3, "gamma": 1.3, "mixing": 0.5}
RICH |= {"brightness": 0.2, "contrast": 0.2, "saturation": 0.2, "tilt": 5, "trim": 3, "holes": 0.5}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return boxes(tmp_path_factory.mktemp("boxes"))


def cut(image, label, crop, seed, **augment):
    packed = PackedImages.of(
        [(box(1)[0], trace(box(1)[1].astype(np.float32))), (image, trace(label))]
    )
    views = choose_views(packed, [1], crop, Augment(**augment), np.random.default_rng(seed))
    pixels, valid = cut_pixels(packed, views)
    return pixels[0].numpy(), valid[0, 0].numpy(), draw_labels(packed, views)[0, 0].numpy(), views


def same(first, second):
    pairs = [pair for a, b in zip(first, second, strict=True) for pair in zip(a, b, strict=True)]
    return all(a is b is None or torch.equal(a, b) for a, b in pairs)


@given(st.integers(0, 999), st.sampled_from([0, 16, 33]))
def test_quarter_turns_move_pixels_and_labels_exactly(seed, crop):
    random = np.random.default_rng(seed)
    image = random.integers(256, size=(37, 50, 3), dtype=np.uint8)
    code = np.float32([0, 0, 0, 0.2, 1, -1])
    pixels, valid, label, _ = cut(image, code[image[..., 0] % 6], crop, seed, angles=4)
    assert valid.all() and label.size == (crop**2 or 37 * 50)
    assert np.array_equal(label, code[pixels[0].astype(int) % 6])


@given(st.integers(0, 999))
def test_pixels_are_bilinear_samples_and_the_outside_is_invalid(seed):
    image = np.random.default_rng(seed).integers(256, size=(30, 41, 3), dtype=np.uint8)
    empty = np.zeros((30, 41), np.float32)
    pixels, valid, label, views = cut(image, empty, 40, seed, angles=360, scales=[0.5, 2])
    grid = np.mgrid[:40, :40][::-1]
    x, y = views.origins[0][:, None, None] + np.einsum("ij,jvu->ivu", views.axes[0], grid)
    expected = ndimage.map_coordinates(image[..., 1].astype(float), [y, x], order=1, mode="nearest")
    assert np.allclose(pixels[1], expected, atol=0.01)
    beyond = np.maximum(abs(x - 20) - 20.5, abs(y - 14.5) - 15)
    assert valid[beyond < -1e-3].all() and not valid[beyond > 1e-3].any()
    assert not label.any()


@given(st.integers(0, 999), st.floats(0.5, 3))
def test_a_ring_stays_closed_thin_and_as_strong(seed, scale):
    disc = np.hypot(*(np.mgrid[:61, :61] - 30)) < 20
    ring = disc & ~ndimage.binary_erosion(disc)
    image = np.dstack([np.uint8(disc) * 200] * 3)
    pixels, _, label, _ = cut(image, ring * np.float32(0.4), 0, seed, angles=360, scales=scale)
    drawn = label > 0
    assert set(np.unique(label)) == {0, np.float32(0.4)}
    assert ndimage.label(drawn, EIGHT)[1] == 1
    assert ndimage.binary_fill_holes(drawn).sum() > 0.85 * disc.sum() * scale**2
    assert ndimage.binary_erosion(drawn, np.ones((2, 2))).sum() <= 0.03 * drawn.sum()
    assert drawn.sum() < 1.35 * ring.sum() * scale
    rim = ndimage.distance_transform_edt(pixels[0] > 100) + ndimage.distance_transform_edt(
        pixels[0] <= 100
    )
    assert rim[drawn].max() <= 1.5 + scale


def test_every_sample_is_seen_once_an_epoch(folder):
    source = open_source(toy_recipe(folder, data={"split": "all", "batch": 3}), CPU, False)
    seen = [index for draw in range(8) for index in source.chosen(draw)]
    epochs = np.reshape(seen, (3, 8))
    assert (np.sort(epochs) == np.arange(8)).all() and (epochs[0] != epochs[1]).any()


def test_a_batch_depends_on_its_number_alone(folder):
    kept = open_source(toy_recipe(folder, augment=RICH), CPU, False)
    expected = list(kept.batches([3, 4, 5]))
    streamed = toy_recipe(folder, augment=RICH, data={"memory": 0, "workers": 2})
    assert same(open_source(streamed, CPU, False).batches([3, 4, 5]), expected)
    assert same(islice(prefetched(kept.batches(range(3, 99)), 2), 3), expected)
    kept.group = 4
    assert same(list(kept.batches(range(1, 6)))[2:], expected)
    assert not torch.equal(expected[0].image, expected[1].image)


def test_speckle_is_fresh_white_and_added_last(folder):
    whole = RICH | {"holes": 0}
    recipe = toy_recipe(folder, augment=whole, data={"batch": 32}, speckle={"looks": 4})
    batch, other = open_source(recipe, CPU, False).batches([0, 1])
    noise, other_noise = ((each.image / each.clean) ** 2 - 1 for each in (batch, other))
    assert noise.nanmean() == pytest.approx(0, abs=0.02)
    assert (noise**2).nanmean() == pytest.approx(1 / 4, abs=0.02)
    assert abs((noise[..., 1:] * noise[..., :-1]).nanmean()) < 0.01
    assert abs((noise * other_noise).nanmean()) < 0.01
    assert (~batch.valid).any()
    assert not batch.image[~batch.valid].any() and (batch.labels[~batch.valid] == -1).all()


def test_folders_are_excluded_by_their_names_within_the_set(tmp_path):
    for variant in ("plain", "scale_05"):
        boxes(tmp_path / "set_05" / variant, 2)
    recipe = toy_recipe(tmp_path / "set_05", data={"exclude": "*_05", "split": "all"})
    samples = open_source(recipe, CPU, False).samples
    assert [each.image.parts[-3] for each in samples] == ["plain"] * 2


def test_optical_models_see_the_clean_photograph(folder):
    for colour, expected in [(True, {40, 180, 200, 220}), (False, {40, 204})]:
        source = open_source(toy_recipe(folder, data={"colour": colour}), CPU, True)
        assert set(next(source.batches([0])).image.round().unique().tolist()) == expected


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_workers_read_a_stored_set_rightly(folder, tmp_path, cli, start_method):
    assert cli("simulate", folder, "-o", tmp_path / "set.h5").code == 0
    data = {"kind": "speckled", "crop": 52}
    source = open_source(
        toy_recipe(tmp_path / "set.h5", data=data, augment={"angles": 4}), CPU, False
    )
    expected = list(source.batches(range(6)))
    source.workers = 2
    assert same(source.batches(range(6), start_method), expected)
    stored = np.concatenate([each.read_amplitude().ravel() for each in source.samples])
    batch = expected[0]
    assert np.isin(batch.image[batch.valid], stored).all() and batch.valid.sum() == 4 * 48 * 52
    assert batch.image[batch.labels == 1].mean() > 150


@pytest.mark.cuda
def test_a_gpu_cuts_the_same_crops_without_waiting(folder):
    recipe = toy_recipe(folder, augment=RICH)
    expected = next(open_source(recipe, CPU, False).batches([0]))
    source = open_source(recipe, torch.device("cuda"), False)
    torch.cuda.set_sync_debug_mode("error")
    try:
        batch = next(source.batches(range(3)))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert (batch.labels.cpu() != expected.labels).float().mean() < 0.01
    assert (batch.clean.cpu() - expected.clean).abs().mean() < 0.5


def test_trimming_makes_only_the_last_rows_and_columns_invalid(folder):
    recipe = toy_recipe(folder, augment={"trim": 5})
    batches = list(open_source(recipe, CPU, optical=False).batches(range(8)))
    valid, labels = (
        torch.cat([getattr(each, name) for each in batches]) for name in ("valid", "labels")
    )
    assert valid[..., :-5, :-5].all()
    assert not valid[..., -5, 0].all() and not valid[..., 0, -5].all()
    assert (labels[~valid] < 0).all()


def test_holes_are_invalid_and_labelled_as_no_edge(folder):
    recipe = toy_recipe(folder, augment={"holes": 0.5})
    batches = list(open_source(recipe, CPU, optical=False).batches(range(12)))
    image, valid, labels = (
        torch.cat([getattr(each, name) for each in batches])
        for name in ("image", "valid", "labels")
    )
    lost = (~valid).float().mean((1, 2, 3))
    assert 0.25 < (lost > 0).float().mean() < 0.75 and lost.max() < 0.15
    assert not image[~valid].any() and not labels[~valid].any()


def test_negatives_invert_each_colour_by_chance(folder):
    for share, expected in [(1, {215}), (0.5, {40, 215})]:
        source = open_source(toy_recipe(folder, augment={"negatives": share}), CPU, True)
        shown = next(source.batches([0])).image
        assert {40, 215} & set(shown.round().unique().tolist()) == expected
