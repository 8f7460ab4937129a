"""The higher thresholds along a scene's border."""

from dataclasses import replace

import numpy as np
import pytest
from detector_kit import speckled
from hypothesis import given
from hypothesis import strategies as st

import sar_edges
from sar_edges.detection.calibration import _border_rises
from sar_edges.detection.thinning import demote, find_ridges
from sar_edges.detection.thresholds import BORDER_DEPTHS, border_thresholds, choose_threshold
from sar_edges.models.metadata import model_info
from sar_edges.models.weights import with_metadata
from sar_edges.speckle import Speckle

FLAT = speckled(np.ones((210, 333)))


def with_rises(rises):
    """`compact`, with these rises for every kind of speckle."""
    info = model_info("compact")
    kinds = np.prod([len(info.thresholds.axes[name]) for name in vars(Speckle())])
    return replace(info, thresholds=replace(info.thresholds, border=rises * kinds))


@pytest.fixture(scope="module")
def edges(tmp_path_factory):
    def detect(rises, **options):
        path = tmp_path_factory.mktemp("border") / "model.safetensors"
        path.write_bytes(with_metadata(with_rises(rises)))
        return sar_edges.detect(FLAT, path, scale="amplitude", false_alarms=0.05, **options).edges

    return detect


def test_only_the_rim_is_changed(edges):
    plain, raised = edges([]), edges([9, 9, 9, 0, 0])
    rim = np.pad(np.zeros(np.subtract(FLAT.shape, 32), bool), 16, constant_values=True)
    assert plain[rim].mean() > 0.02 and not raised[rim].any()
    assert (raised == plain)[64:-64, 64:-64].all()
    assert all(line.any() for line in (raised[17], raised[-18], raised[:, 17], raised[:, -18]))


def test_the_rim_is_the_scene_s_whatever_the_tiles_or_window(edges):
    rises = [2, 1, 0.6, 0.4, 0.2]
    whole = edges(rises)
    assert (edges(rises, tile=48, threads=2) == whole).all()
    window = edges([9] * 5, window=(150, 70, 183, 60))
    assert window[:4].any() and window[:, :4].any() and not window[:, -64:].any()


def test_a_floor_that_is_high_enough_is_not_raised():
    info, speckle = with_rises([9, 0.01, 0, 0, 0]), Speckle(30)
    floor = choose_threshold(info, speckle)
    assert floor == info.thresholds.floor
    assert list(border_thresholds(info, speckle, None, floor)) == [BORDER_DEPTHS[0]]


@given(st.integers(0, 99), st.floats(0.1, 0.5), st.floats(0, 0.5))
def test_demoting_equals_grading_at_the_higher_threshold(seed, high, rise):
    strength = np.random.default_rng(seed).random((20, 30), np.float32)
    valid, higher = strength > 0.05, np.full(30, high + rise, np.float32)
    grades = find_ridges(strength, valid, high, 1)
    demote(grades, strength, higher)
    assert (grades == find_ridges(strength, valid, higher, 1)).all()


def test_calibration_measures_a_rise_and_ignores_a_fall():
    logits = np.random.default_rng(0).normal(-4, 0.1, (8, 400, 400))
    logits[:, :4] += 2
    logits[:, 8:-8, 8:-8] -= 1
    logits[:, 16:-16, 16:-16] += 1
    maps = 1 / (1 + np.exp(-logits))
    rises = _border_rises(maps, maps[:, 64:-64, 64:-64], [4, 8, 16, 32, 64])
    np.testing.assert_allclose(rises, [2, 0, 0, 0, 0], atol=0.08)
