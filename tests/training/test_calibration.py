from dataclasses import replace

import numpy as np
import pytest
from detector_kit import speckled, untrained
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file
from scipy.interpolate import PchipInterpolator

import sar_edges
from sar_edges.detection.thresholds import choose_threshold
from sar_edges.errors import ModelError, UsageError
from sar_edges.models.metadata import model_info
from sar_edges.models.thresholds import _interpolate
from sar_edges.models.weights import with_metadata
from sar_edges.speckle import Speckle
from sar_edges.training import calibration

SPECKLES = st.builds(Speckle, st.floats(1, 1000), st.floats(0, 0.95), st.floats(0, 0.95))


def test_a_users_own_weights_are_calibrated(cli, tmp_path, monkeypatch):
    few = {"looks": [1.0, 2.0], "row_correlation": [0.0, 0.2], "column_correlation": [0.0, 0.2]}
    monkeypatch.setattr(calibration, "SPECKLES", few)
    raw, tabulated = untrained(tmp_path, "compact", "ratio", 0.25), tmp_path / "calibrated"
    flat = speckled(np.ones((600, 600)), seed=5)
    with pytest.raises(ModelError, match="calibrate"):
        sar_edges.detect(flat, raw, scale="amplitude")

    assert cli("calibrate", raw, "-o", tabulated, "--pixels", 3.2e5).code == 0
    for rate in (1e-2, 1e-3):
        edges = sar_edges.detect(flat, tabulated, scale="amplitude", false_alarms=rate).edges
        assert rate / 2 < edges.mean() < rate * 2
    np.testing.assert_equal(load_file(tabulated), load_file(raw))


@given(SPECKLES, st.sampled_from(["gr", "compact"]))
def test_fewer_false_alarms_need_a_higher_threshold(speckle, model):
    info = model_info(model)
    thresholds = [choose_threshold(info, speckle, rate) for rate in (1e-2, 1e-3, 1e-4, 1e-7)]
    assert 0 < thresholds[0] < thresholds[1] < thresholds[2] < thresholds[3] < 1
    # The default's own promise rests on dropping short lines too; the acceptance tests measure it.
    assert choose_threshold(info, speckle) >= max(thresholds[1], info.thresholds.floor)


@given(st.floats(1, 16))
def test_a_wider_gr_has_a_lower_threshold(alpha):
    narrow, wide = (
        choose_threshold(model_info("gr", a), Speckle(), 1e-3) for a in (alpha, 2 * alpha)
    )
    assert wide < narrow


@pytest.mark.parametrize("rate", [0, -1, 0.5, float("nan")])
def test_an_absurd_rate_is_refused(rate):
    with pytest.raises(UsageError, match="--false-alarms"):
        choose_threshold(model_info("gr"), Speckle(), rate)


@given(st.lists(st.floats(-9, 9), min_size=5, max_size=5), st.floats(1, 3))
def test_between_inner_knots_thresholds_follow_a_monotone_cubic(values, place):
    knots = [0.0, 1.0, 2.0, 3.0, 4.0]
    values = np.round(values, 3)
    expected = PchipInterpolator(knots, values)(place)
    assert _interpolate(knots, values, place) == pytest.approx(expected, abs=1e-9)


def test_a_model_that_saturates_on_a_scenes_speckle_is_refused():
    info = model_info("compact")
    logits = np.reshape(info.thresholds.logits, (len(info.thresholds.axes["looks"]), -1))
    logits[-2:] += 20
    info = replace(info, thresholds=replace(info.thresholds, logits=logits.ravel().tolist()))
    assert choose_threshold(info, Speckle()) < 0.9
    with pytest.raises(ModelError, match="30 looks"):
        choose_threshold(info, Speckle(30))


def test_a_table_without_borders_gains_them_and_keeps_its_thresholds(cli, tmp_path, monkeypatch):
    few = {"looks": [1.0, 9.0], "row_correlation": [0.0, 0.5], "column_correlation": [0.0, 0.5]}
    monkeypatch.setattr(calibration, "FEW_SPECKLES", few)
    info, old, new = model_info("gr"), tmp_path / "old", tmp_path / "new"
    old.write_bytes(with_metadata(replace(info, thresholds=replace(info.thresholds, border=[]))))
    assert cli("calibrate", old, "-o", new, "--borders", "--pixels", 1e5).code == 0
    assert model_info(new).thresholds.logits == info.thresholds.logits
    nearest, *_, farthest = model_info(new).thresholds.border_rises(Speckle(2, 0.2, 0.2))
    assert 0.3 < nearest < 1 and farthest == 0
