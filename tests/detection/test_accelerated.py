import numpy as np
import pytest
import torch
from detector_kit import fields, untrained

import sar_edges
from bench import gpu
from sar_edges.detection import accelerated, pipeline, thinning
from sar_edges.detection.ratio import gr_strength
from sar_edges.models.weights import load_model

IMAGE = fields((300, 421))
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


def detect(image, model, **options):
    return sar_edges.detect(image, model, scale="amplitude", **options)


def disagreement(first, second):
    return (first.edges != second.edges).sum() / first.edges.sum()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("radius", [1, 3, 5])
def test_the_ridges_of_tensors_equal_the_compiled_kernel_s(device, radius):
    valid = np.isfinite(IMAGE)
    strength = gr_strength(np.nan_to_num(IMAGE), valid, 2) * valid
    high = np.linspace(0.2, 0.4, IMAGE.shape[1], dtype=np.float32)
    tensors = (torch.tensor(each, device=device) for each in (strength, valid, high))
    expected = thinning.find_ridges(strength, valid, high, radius)
    assert set(np.unique(expected)) == {0, 1, 2, 3}
    assert (accelerated.find_ridges(*tensors, radius).cpu().numpy() == expected).all()


def test_the_device_path_on_the_cpu_agrees_with_onnxruntime(monkeypatch):
    threshold = float(np.quantile(detect(IMAGE, "compact", threshold=1).strength, 0.95))
    expected = detect(IMAGE, "compact", threshold=threshold, device="cpu")
    runner = accelerated.TorchRunner(load_model("compact"), "cpu", reduced=False, threads=1)
    monkeypatch.setattr(pipeline, "choose_runner", lambda *_: runner)
    monkeypatch.setattr(pipeline, "choose_device", lambda *_: "cuda:0")  # for a GPU's layout
    result = detect(IMAGE, "compact", threshold=threshold, tile=112, threads=2)
    np.testing.assert_allclose(result.strength, expected.strength, atol=2e-5)
    assert disagreement(expected, result) < 0.01 and (result.valid == expected.valid).all()


def test_bfloat16_stays_close_to_float32():
    image, valid = np.nan_to_num(IMAGE[None, :64, :96]), np.ones((64, 96), bool)
    exact, reduced = (
        accelerated.TorchRunner(load_model("compact"), "cpu", half, threads=1)(image, valid)
        for half in (False, True)
    )
    assert 0 < np.abs(exact - reduced).mean() < 0.005


def test_the_gpu_benchmark_runs_on_the_cpu(tmp_path, monkeypatch):
    def narrow(folder):
        path = untrained(folder, "msmsfnet")
        return load_model(path), path

    monkeypatch.setattr(gpu, "full_size_msmsfnet", narrow)
    *rates, network = gpu.gpu(tmp_path, quick=True, device="cpu")
    assert all(row.ours.endswith("Mpx/s") for row in rates) and "as fast" in network.result


@pytest.mark.cuda
@pytest.mark.parametrize("model", ["gr", "compact"])
@pytest.mark.parametrize(("precision", "tile"), [("auto", None), ("auto", 112), ("float32", 200)])
def test_a_gpu_agrees_with_the_cpu(model, precision, tile):
    expected = detect(IMAGE, model, device="cpu")
    result = detect(IMAGE, model, device="cuda", precision=precision, tile=tile)
    np.testing.assert_allclose(result.strength, expected.strength, atol=0.02)
    assert disagreement(expected, result) < 0.1 and (result.valid == expected.valid).all()


@pytest.mark.cuda
def test_a_gpu_blends_tiles_and_combines_channels(tmp_path):
    model, stack = untrained(tmp_path, "cats"), np.stack([IMAGE, fields(IMAGE.shape, 1)])
    on_cpu, on_gpu = (
        detect(stack, model, stack=True, threshold=0.5, tile=128, device=device).strength
        for device in ("cpu", "cuda")
    )
    np.testing.assert_allclose(on_gpu, on_cpu, atol=0.03)
