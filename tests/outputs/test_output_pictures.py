import numpy as np
import pytest
from output_kit import drawn, pieces, scene_of, write
from PIL import Image

from sar_edges.outputs import backdrop


def coloured(path):
    pixels = np.asarray(Image.open(path)).astype(int)
    return pixels[..., 0] - pixels[..., 2] > 80


def test_edges_lie_over_the_scene_whatever_its_gain(tmp_path, monkeypatch):
    monkeypatch.setattr(backdrop, "SMALL_SIDE", 1)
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
    monkeypatch.setattr(backdrop, "LONGEST_SIDE", longest)
    sides = [(50, 200, 50, 600), (150, 200, 150, 600), (50, 200, 150, 200), (50, 600, 150, 600)]
    scene = scene_of((200, 1600), spacing=(14, 3.5))
    found = coloured(write(tmp_path / "e.png", drawn((200, 1600), sides), scene))
    height, width = np.ptp(np.nonzero(found), axis=1)
    assert found.shape[1] == 2 * found.shape[0] <= longest
    assert height == pytest.approx(width, rel=0.03) and pieces(found) == 1


@pytest.mark.parametrize(
    ("shape", "spacing", "expected"),
    [
        ((440, 617), None, (880, 1234)),
        ((1, 500_000), None, (1, 3000)),
        ((12_000, 68_000), (14, 3.5), (2118, 3000)),
        ((100, 100), (14, 3.5), (1200, 300)),
    ],
)
def test_picture_shape(shape, spacing, expected):
    assert backdrop.picture_shape(shape, spacing) == expected


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [0, 255])
def test_a_single_dark_or_invalid_pixel(tmp_path, value):
    edges = np.full((1, 1), value, np.uint8)
    path = write(tmp_path / "e.png", edges, amplitude=np.zeros((1, 1), np.float32))
    assert Image.open(path).convert("RGBA").getpixel((0, 0)) == (0, 0, 0, 255 - value)


def test_a_small_scene_is_enlarged_and_its_lines_stay_thin(tmp_path):
    found = coloured(write(tmp_path / "e.png", drawn((100, 100), circles=[(50, 50, 30)])))
    assert found.shape == (1000, 1000) and pieces(found) == 1
    radii = np.hypot(*(np.argwhere(found) - 505).T)
    assert np.abs(radii - 300).max() < 8 and found.sum() < 3 * 2 * np.pi * 300


def test_weak_edges_look_weak_and_more_so_in_a_reduced_picture(tmp_path, monkeypatch):
    edges = drawn((80, 80), [(20, 0, 20, 79)], value=250)
    edges[60] = 60
    shares = []
    for longest in (3000, 10):
        monkeypatch.setattr(backdrop, "LONGEST_SIDE", longest)
        red = np.asarray(Image.open(write(tmp_path / f"{longest}.png", edges)))[..., 0]
        shares.append(red[len(red) // 2 :].max() / red.max())
    assert 0.6 > shares[0] > 0.3 > 0.1 > shares[1]
