import contextlib
import json
import pickle

import numpy as np
import pytest
import torch
from detector_kit import speckled
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import sar_edges
from sar_edges.detection.thresholds import choose_threshold
from sar_edges.errors import ModelError, OutputError, SarEdgesError, UsageError
from sar_edges.models.metadata import METADATA_KEY, bundled_names, model_info
from sar_edges.models.model import build_model
from sar_edges.models.spec import ModelSpec
from sar_edges.models.weights import load_model, save_model
from sar_edges.speckle import Speckle

SMALL = ModelSpec(
    "compact", "ratio", options={"widths": [8, 32], "encoder": [0, 1], "decoder": [1]}
)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "small.safetensors"
    save_model(build_model(SMALL), path, thresholds=model_info().thresholds)
    return path


def with_field(source, target, keys, value):
    with safe_open(source, "numpy") as file:
        fields = table = json.loads(file.metadata()[METADATA_KEY])
    for key in keys[:-1]:
        table = table[key]
    table[keys[-1]] = value
    target.unlink(missing_ok=True)
    save_file(load_file(source), target, {METADATA_KEY: json.dumps(fields)})
    return target


@pytest.mark.parametrize(("storage", "error"), [("float32", 0), ("float16", 1e-3), ("int8", 1e-2)])
def test_a_saved_model_comes_back(tmp_path, storage, error):
    torch.manual_seed(0)
    model, image = build_model(SMALL).eval(), torch.rand(1, 1, 37, 21)
    path = tmp_path / "model.safetensors"
    save_model(model, path, recipe={"seed": 3}, scores={"ods": 0.5}, storage=storage)
    assert (load_model(tmp_path)(image) - model(image)).abs().max() <= error
    info = model_info(path)
    assert (info.spec, info.recipe, info.scores) == (SMALL, {"seed": 3}, {"ods": 0.5})


def test_saving_replaces_nothing_unasked(saved):
    with pytest.raises(OutputError, match="--overwrite"):
        save_model(build_model(SMALL), saved)


def test_other_files_are_refused(saved, tmp_path):
    for name, content in {"a.pt": pickle.dumps({}), "b": saved.read_bytes()[:-9], "c": b""}.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(ModelError, match="not a sar-edges weights file"):
            load_model(tmp_path / name)


def test_a_later_format_asks_for_an_upgrade(saved, tmp_path):
    with pytest.raises(ModelError, match="upgrade"):
        model_info(with_field(saved, tmp_path / "m", ["format_version"], 4))


def test_version_1_which_has_no_border_opens_whole(saved, tmp_path):
    table = vars(model_info(saved).thresholds)
    then = {key: table[key] for key in ("axes", "logits", "floor")}
    numbered = with_field(saved, tmp_path / "numbered", ["format_version"], 1)
    old = with_field(numbered, tmp_path / "old", ["thresholds"], then)
    image = speckled(np.ones((90, 90)))
    result, now = (sar_edges.detect(image, path, scale="amplitude") for path in (old, saved))
    assert result.zones == now.zones and (result.strength == now.strength).all()
    assert model_info(old).thresholds.depths == ()


@pytest.mark.parametrize(("key", "value"), [("widths", [8, 10**7]), ("encoder", [0, 10**9])])
def test_a_claim_of_a_huge_network_is_refused_before_it_is_built(saved, tmp_path, key, value):
    with pytest.raises(ModelError):
        load_model(with_field(saved, tmp_path / "m", ["spec", "options", key], value))


FIELDS = [
    "format_version", "margin", "alignment", "recipe", "scores", "suppression_radius", "spec",
    "spec.architecture", "spec.front_end", "spec.width", "spec.options", "spec.options.widths",
    "spec.options.decoder", "spec.options.alpha", "thresholds", "thresholds.axes",
    "thresholds.axes.rate", "thresholds.logits", "thresholds.floor", "thresholds.border",
]  # fmt: skip
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=3,
)


@settings(max_examples=300)
@given(st.sampled_from(FIELDS), VALUES)
def test_any_metadata_loads_or_is_refused_cleanly(saved, field, value):
    path = with_field(saved, saved.with_name("fuzzed"), field.split("."), value)
    with contextlib.suppress(SarEdgesError):
        assert 0 <= choose_threshold(model_info(path), Speckle()) <= 1
        assert load_model(path)(torch.ones(1, 1, 8, 8)).shape == (1, 1, 8, 8)


def test_an_unknown_name_lists_the_bundled_models():
    with pytest.raises(UsageError, match=r"compact.*gr"):
        model_info("compakt")


@pytest.mark.parametrize(("model", "alpha"), [("compact", 4), ("gr", 0), ("gr", float("nan"))])
def test_alpha_is_for_gr_and_within_range(model, alpha):
    with pytest.raises(UsageError, match="--alpha"):
        model_info(model, alpha)


def test_models_lists_what_is_bundled_and_what_can_be_trained(cli):
    listed = {(m["name"], m["bundled"]): m for m in json.loads(cli("models", "--json").out)}
    assert all((name, True) in listed for name in bundled_names())
    assert listed["gr-hed", False]["parameters"] == 14_716_747
    assert "compact (default)" in cli("models").out
