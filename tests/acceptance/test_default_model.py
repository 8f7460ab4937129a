"""What the default model's map looks like, and what channels and phase add to it."""

import numpy as np
import pytest
import torch
from scipy import ndimage

import sar_edges
from sar_edges.simulation.speckle import add_complex_speckle, add_speckle


def imaged(amplitude, looks=1, sensor="white", seed=0):
    generator = torch.Generator().manual_seed(seed)
    ground = torch.tensor(amplitude, dtype=torch.float32)
    if looks == "complex":
        return add_complex_speckle(ground, sensor, generator).numpy()
    return add_speckle(ground, looks, sensor, generator).numpy()


def edges_of(image, **options):
    scale = {} if np.iscomplexobj(image) else {"scale": "amplitude"}
    return sar_edges.detect(image, stack=image.ndim == 3, **scale, **options).edges


def board(decibels, side=48):
    return 10 ** (np.kron(decibels, np.ones((side, side))) / 20)


def f_measure(edges, side=48):
    rows, columns = np.indices(edges.shape)
    truth = ((rows % side == 0) & (rows > 0)) | ((columns % side == 0) & (columns > 0))
    precision = (ndimage.distance_transform_edt(~truth)[edges] <= 3).mean() if edges.any() else 0
    recall = (ndimage.distance_transform_edt(~edges)[truth] <= 3).mean()
    return 2 * precision * recall / (precision + recall)


SQUARES = np.indices((8, 8)).sum(0) % 2


@pytest.mark.parametrize("looks", [1, 4])
def test_a_bright_ship_is_outlined_where_it_ends(looks):
    ground = np.ones((160, 160))
    ground[65:95, 78:83] = 10 ** (35 / 20)
    edges = edges_of(imaged(ground, looks))
    columns = np.nonzero(edges[68:92, 66:95])[1] + 66
    assert edges[68:92, 76:80].any(1).mean() > 0.8 and edges[68:92, 81:85].any(1).mean() > 0.8
    assert columns.min() >= 76 and columns.max() <= 84


@pytest.mark.parametrize(("looks", "slope"), [(1, 0), (4, 0.4), (30, 0)])
def test_a_thin_dark_line_is_one_line(looks, slope):
    rows, columns = np.indices((256, 256))
    offsets = abs(columns - 80 - slope * rows) / np.hypot(1, slope)
    edges = edges_of(imaged(np.where(offsets < 1.5, 0.4, 1), looks))
    assert (edges & (offsets < 2)).any(1).mean() > 0.9
    assert ndimage.label(~edges)[1] <= 3  # its two sides, and at most one loop


def test_dates_reveal_faint_fields_whether_or_not_they_change():
    signs = np.random.default_rng(0).choice([-1, 1], (8, 1, 1))
    scores = [
        f_measure(edges_of(imaged(board(1.5 * SQUARES * each), 1, "iw2")))
        for each in (np.ones((1, 1)), np.ones((8, 1, 1)), signs)
    ]
    assert min(scores[1:]) > max(scores[0] + 0.15, 0.75)


@pytest.mark.xfail(reason="a flat channel still costs the bundled weights .04 of F here")
def test_a_flat_channel_does_not_spoil_the_map():
    pair = imaged(board(np.stack([3 * SQUARES, 0 * SQUARES])), 1, "iw2")
    assert f_measure(edges_of(pair)) > f_measure(edges_of(pair[0])) - 0.03


def test_the_phase_finds_more():
    samples = imaged(board(2 * np.tile(SQUARES, (2, 2))), "complex", "iw1")
    assert f_measure(edges_of(samples)) > f_measure(edges_of(abs(samples))) + 0.02


@pytest.mark.parametrize(("channels", "looks"), [(1, "complex"), (2, "complex"), (2, 4), (8, 1)])
def test_flat_stacks_and_complex_speckle_keep_the_rates(channels, looks):
    flat = imaged(np.ones((channels, 1024, 1024)).squeeze(), looks, "iw2")
    assert edges_of(flat).mean() <= 1e-4
    assert 0.4e-3 <= edges_of(flat, false_alarms=1e-3).mean() <= 2e-3


@pytest.mark.parametrize("channels", [1, 3])
def test_eight_bits_agree_with_float32_and_tiles_do_not_show(channels):
    samples = imaged(board(4 * SQUARES[None].repeat(channels, 0), 56).squeeze(), "complex", "iw2")
    samples[..., 100:180, 200:260] = np.nan
    usual, exact, tiled = (
        sar_edges.detect(samples, stack=channels > 1, **options)
        for options in ({}, {"precision": "float32"}, {"tile": 130})
    )
    assert abs(usual.strength - exact.strength).max() < 0.06
    np.testing.assert_array_equal(tiled.edges, usual.edges)
