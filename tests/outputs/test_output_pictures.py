import numpy as np
import pytest
from output_kit import drawn, pieces, scene_of, write
from PIL import Image

from sar_edges.outputs import picture


def coloured(path):
    pixels = np.asarray(Image.open(path)).astype(int)
    return pixels[..., 0] - pixels[..., 2] > 80


def test_edges_lie_over_the_scene_whatever_its_gain(tmp_path):
    edges = drawn((60, 80), [(0, 40, 49, 40)])
    edges[50:] = 255
    amplitude = np.random.default_rng(0).rayleigh(1, edges.shape).astype(np.float32)
    amplitude[:, 40:] *= 8
    amplitude[50:], amplitude[3, 3] = 0, 1e6
    path = write(tmp_path / "a.png", edges, amplitude=amplitude, tags={"model": "é"})
    image = Image.open(path)
    pixels = np.asarray(image)
    assert np.array_equal(coloured(path), edges == 128) and image.text == {"model": "é"}
    assert np.array_equal(pixels[..., 3] == 0, edges == 255)
    assert pixels[:50, 41:, 2].mean() > pixels[:50, :40, 2].mean() + 60
    faint = np.asarray(Image.open(write(tmp_path / "b.png", edges, amplitude=amplitude * 1e-9)))
    assert np.abs(faint.astype(int) - pixels).max() <= 1


@pytest.mark.parametrize("longest", [150, 3000])
def test_a_square_on_the_ground_is_square_and_unbroken(tmp_path, monkeypatch, longest):
    monkeypatch.setattr(picture, "LONGEST_SIDE", longest)
    sides = [(50, 200, 50, 600), (150, 200, 150, 600), (50, 200, 150, 200), (50, 600, 150, 600)]
    scene = scene_of((200, 1600), spacing=(14, 3.5))
    found = coloured(write(tmp_path / "e.png", drawn((200, 1600), sides), scene))
    height, width = np.ptp(np.nonzero(found), axis=1)
    assert found.shape[1] == 2 * found.shape[0] <= longest
    assert height == pytest.approx(width, rel=0.03) and pieces(found) == 1


@pytest.mark.parametrize(
    ("shape", "spacing", "expected"),
    [
        ((440, 617), None, (440, 617)),
        ((1, 500_000), None, (1, 3000)),
        ((12_000, 68_000), (14, 3.5), (2118, 3000)),
        ((100, 100), (14, 3.5), (400, 100)),
    ],
)
def test_picture_shape(shape, spacing, expected):
    assert picture.picture_shape(shape, spacing) == expected


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [0, 255])
def test_a_single_dark_or_invalid_pixel(tmp_path, value):
    edges = np.full((1, 1), value, np.uint8)
    path = write(tmp_path / "e.png", edges, amplitude=np.zeros((1, 1), np.float32))
    assert Image.open(path).convert("RGBA").getpixel((0, 0)) == (0, 0, 0, 255 - value)


def test_weak_edges_fade_only_in_a_reduced_picture(tmp_path, monkeypatch):
    edges = drawn((80, 80), [(20, 0, 20, 79)], value=250) | drawn(
        (80, 80), [(60, 0, 60, 79)], value=90
    )
    assert pieces(coloured(write(tmp_path / "a.png", edges))) == 2
    monkeypatch.setattr(picture, "LONGEST_SIDE", 10)
    assert coloured(write(tmp_path / "b.png", edges)).sum(axis=1).tolist() == [0, 0, 10] + [0] * 7
