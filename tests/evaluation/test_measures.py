import json

import numpy as np
import pytest

from sar_edges.errors import InputError
from sar_edges.evaluation.contrast import ContrastTest
from sar_edges.evaluation.detectors import Detector
from sar_edges.evaluation.morphology import thin
from sar_edges.evaluation.repeatability import read_stacks, repeatability, strongest_edges
from sar_edges.evaluation.targets import make_targets, outline


def columns(*positions):
    """Three lines fill 3% of the 100 × 100 pixels inside the rim."""
    image = np.zeros((116, 116), np.float32)
    image[:, list(positions)] = 1
    return image


@pytest.fixture(scope="module")
def patterns():
    return ContrastTest.make(each=1)


def test_repeatability_counts_pairs_within_three_pixels():
    dates = [columns(20, 50, 80), columns(23, 50, 84, 3), columns(20, 50, 80)]
    assert repeatability(lambda date: date, dates) == pytest.approx((2 / 3 + 1 + 2 / 3) / 3)


def test_drawing_little_does_not_raise_repeatability():
    assert repeatability(lambda date: date, [columns(20)] * 2) == pytest.approx(1 / 3)
    assert repeatability(lambda date: date, [columns()] * 2) == 0


def test_the_share_is_counted_after_thinning():
    ridges = np.random.default_rng(0).random((50, 50)).repeat(2, 0).repeat(2, 1)
    edges = strongest_edges(ridges, 0.03)
    assert edges.mean() == pytest.approx(0.03, abs=0.001) and np.array_equal(edges, thin(edges))


def test_stacks_are_found_by_name(tmp_path):
    with pytest.raises(InputError, match=r"name_1\.npy"):
        read_stacks(tmp_path)
    for name in ("old town_1", "old town_2", "old town_10", "old town", "lone_1", "._old town_1"):
        np.save(tmp_path / name, np.full((40, 40), 3 + 4j))
    stacks = read_stacks(tmp_path)
    assert list(stacks) == ["old town"]
    assert np.array_equal(stacks["old town"], np.full((3, 40, 40), 5))
    for wrong in (np.ones((40, 41)), np.full((40, 40), -9.0), np.ones(40)):
        np.save(tmp_path / "old town_2", wrong)
        with pytest.raises(InputError, match=r"old town_2\.npy"):
            read_stacks(tmp_path)


def test_gr_repeats_as_an_independent_implementation_found(cli, data_dir):
    result = cli("evaluate", "--model", "gr", "--stacks", data_dir / "s1-slc-stacks", "--json")
    found = {k: v["repeatability"]["mean"] for k, v in json.loads(result.out)["methods"].items()}
    assert (found["gr α=4"], found["gr α=8"]) == pytest.approx((0.62, 0.655), abs=0.01)


def test_every_edge_of_a_pattern_is_one_step():
    levels = make_targets(3, seed=0)
    assert all(np.abs(np.diff(levels, axis=axis)).max() == 1 for axis in (1, 2))
    assert all(0.01 < outline(pattern).mean() < 0.05 for pattern in levels)


@pytest.mark.parametrize(("product", "looks"), [("IW SLC", 1), ("IW GRD", 4.4), ("30 looks", 30)])
def test_scenes_have_the_stated_looks_and_contrast(patterns, product, looks):
    intensity = patterns.amplitudes(product, 3) ** 2
    dark, bright = (intensity[patterns.levels == level] for level in (0, 1))
    assert 10 * np.log10(bright.mean() / dark.mean()) == pytest.approx(3, abs=0.15)
    assert dark.mean() ** 2 / dark.var() == pytest.approx(looks, rel=0.06)


def test_f_rises_with_contrast_and_ignores_the_range_of_values(patterns):
    gr = Detector.load("gr")
    faint, strong = (patterns.best_f(gr.ridges, "IW SLC", db) for db in (1, 6))
    assert faint < 0.4 and strong > 0.85
    squashed = patterns.best_f(lambda scene: gr.ridges(scene) ** 3 / 1000, "IW SLC", 6)
    assert squashed == pytest.approx(strong, abs=1e-3)
