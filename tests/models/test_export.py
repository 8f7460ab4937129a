import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest.mock import MagicMock

import numpy as np
import onnx
import pytest
import torch
from detector_kit import fields, untrained

import sar_edges
from sar_edges.errors import ModelError
from sar_edges.models import export, graphs
from sar_edges.models.metadata import bundled_names, model_info
from sar_edges.models.spec import ModelSpec
from sar_edges.models.weights import load_model


def test_the_command_writes_a_graph_for_any_batch_and_size(cli, tmp_path):
    path = tmp_path / "modèle 1.onnx"
    assert cli("export", "compact", "-o", path).code == 0
    session = graphs.GraphRuntime({"all": graphs.read_graph(path.read_bytes(), {})})
    image, valid = torch.rand(2, 1, 64, 160), torch.ones(2, 1, 64, 160)
    [strength] = session.run("all", image.numpy(), valid.numpy())
    np.testing.assert_allclose(strength, load_model("compact")(image).detach(), atol=1e-4)
    metadata = json.loads(onnx.load(path).metadata_props[0].value)
    assert metadata["margin"] == model_info("compact").margin
    again = cli("export", "gr", "-o", path)
    assert again.code == 1 and "--overwrite" in again.err
    assert cli("export", "gr", "--alpha", 2, "-o", path, "--overwrite").code == 0


@pytest.mark.parametrize("architecture", ["msmsfnet", "rcf", "bdcn", "dexined", "ban", "edter"])
def test_every_network_is_exported(architecture, tmp_path):
    model = untrained(tmp_path, architecture, "ratio")
    export.export_model(model, tmp_path / "model.onnx")  # which compares it with torch
    assert (tmp_path / "model.onnx").stat().st_size > 1000


def test_a_graph_that_differs_from_torch_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr(graphs.GraphRuntime, "run", lambda self, name, image, valid: [2 * valid])
    with pytest.raises(ModelError, match="differs from torch"):
        export.export_model("gr", tmp_path / "gr.onnx")
    assert not list(tmp_path.iterdir())


def test_the_weights_are_never_replaced_by_their_graph(tmp_path):
    model = untrained(tmp_path, "hed")
    with pytest.raises(ModelError, match="the model itself"):
        export.export_model(model, model, overwrite=True)


@pytest.mark.parametrize("name", [name for name in bundled_names() if name != "gr"])
def test_the_bundled_graphs_match_torch(name, exports):
    """If not, run scripts/make_graphs.py."""
    model = load_model(name)
    stored, inputs = (
        graphs.find_graphs(model.spec),
        model.graph_inputs(*export.example(model, 3, 4)),
    )
    assert stored.keys() == inputs.keys() and not exports
    for method, graph in stored.items():
        export.check_graph(graph, model, method, inputs[method])


def test_bundled_models_need_no_torch_and_send_no_telemetry(tmp_path):
    code = """
import sys, numpy, sar_edges
sys.modules.update(torch=None, onnx=None)
from sar_edges.models.catalogue import bundled_models, trainable_models
assert trainable_models()
for model in bundled_models():
    sar_edges.detect(numpy.ones((40, 40), complex), model["name"])
print([name for name in sys.modules if "telemetry" in name or name in ("rasterio", "openvino")])
"""
    home = {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    loaded = subprocess.check_output([sys.executable, "-c", code], env=os.environ | home, text=True)
    assert loaded.strip() == "['openvino']"
    assert {path.name for path in tmp_path.iterdir()} <= {"numba"}


GRAPHS = {"forward": b"graph"}
SPEC = ModelSpec("compact", "ratio", 0.3)


@pytest.fixture
def exports(tmp_path, monkeypatch):
    """The models that were exported, with an empty cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    done = []
    monkeypatch.setattr(export, "weightless_graphs", lambda spec: done.append(spec) or GRAPHS)
    return done


def test_a_graph_is_exported_once_and_again_if_its_file_is_damaged(exports):
    assert graphs.find_graphs(SPEC) == graphs.find_graphs(SPEC) == GRAPHS
    assert len(exports) == 1
    [path] = graphs.cache_folder().iterdir()
    path.write_bytes(path.read_bytes()[:-30])
    assert graphs.find_graphs(SPEC) == graphs.find_graphs(SPEC) == GRAPHS
    assert len(exports) == 2


def test_a_cache_that_cannot_be_written_only_costs_time(exports, tmp_path):
    (tmp_path / "cache").touch()
    assert graphs.find_graphs(SPEC) == GRAPHS


def test_threads_that_share_a_new_model_export_it_once(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    model, image = untrained(tmp_path, "compact", "ratio", 0.25), fields((48, 64))
    detect = partial(sar_edges.detect, model=model, scale="amplitude", threshold=0.5, device="cpu")
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(detect, [image] * 4)
    assert all((other.strength == first.strength).all() for other in others)
    assert len(list(graphs.cache_folder().iterdir())) == 1


def test_weights_that_change_under_one_name_get_a_new_graph(tmp_path):
    strengths = []
    for width in (0.25, 0.5):
        model = untrained(tmp_path, "compact", "ratio", width)
        path = model.replace(tmp_path / "model.safetensors")
        result = sar_edges.detect(fields((32, 32)), path, scale="amplitude", threshold=0.5)
        strengths.append(result.strength)
    assert np.abs(np.subtract(*strengths)).max() > 1e-3


def test_tiles_of_two_sizes_in_turn_are_each_compiled_once(monkeypatch):
    runtime, compiled = graphs.GraphRuntime({}), []
    monkeypatch.setattr(runtime, "_compile", lambda *key: compiled.append(key) or MagicMock())
    for side in [1024, 2048] * 3:
        runtime.run("forward", np.zeros((1, 1, side, side), np.float32))
    assert len(compiled) == 2
