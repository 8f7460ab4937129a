from dataclasses import replace

import numpy as np
import pytest
import torch
from detector_kit import fields, untrained

import sar_edges
from bench import gpu
from sar_edges.detection import accelerated, devices, predictors
from sar_edges.detection.settings import Settings
from sar_edges.models.metadata import DEFAULT_MODEL, model_info
from sar_edges.models.weights import load_model

IMAGE = fields((300, 421))
INFO = model_info("compact")


def detect(image, model, **options):
    return sar_edges.detect(image, model, scale="amplitude", **options)


def disagreement(first, second):
    return (first.edges != second.edges).sum() / first.edges.sum()


def test_bfloat16_stays_close_to_float32():
    image, valid = np.nan_to_num(IMAGE[None, None, :64, :96]), np.ones((1, 1, 64, 96), bool)
    runtimes = (accelerated.TorchRuntime(INFO, "cpu", half) for half in (False, True))
    exact, reduced = (each.fetch(*each.run("forward", image, valid)) for each in runtimes)
    assert 0 < np.abs(exact - reduced).mean() < 0.005


@pytest.fixture
def driver(monkeypatch):
    monkeypatch.setattr(devices, "has_driver", lambda: True)
    devices.say_using_cpu.cache_clear()


def test_a_gpu_is_not_started_for_a_small_job_or_without_torch(driver, monkeypatch):
    monkeypatch.setattr(devices, "gpu_problem", lambda index: None)
    assert devices.choose_device(INFO, "auto", 1e11) == "cuda:0"
    assert devices.choose_device(INFO, "auto", 1e6) == "cpu"
    assert devices.choose_device(model_info("gr"), "auto") == "cpu"
    monkeypatch.setattr(devices, "find_spec", lambda name: None)
    assert devices.choose_device(INFO, "auto", 1e11) == "cpu"


def test_a_gpu_that_torch_cannot_use_is_named_once(driver, monkeypatch, capsys):
    monkeypatch.setattr(devices, "gpu_problem", lambda index: "no kernel image")
    assert devices.choose_device(INFO, "auto") == devices.choose_device(INFO, "auto") == "cpu"
    assert capsys.readouterr().err == "Using the CPU: no kernel image.\n"


@pytest.mark.parametrize(
    ("fault", "message"),
    [(np.copy, ""), (np.zeros_like, "differs"), (lambda x: x * np.nan, "differs"), (int, "fails")],
)
def test_under_auto_a_gpu_must_agree_with_the_cpu(fault, message, driver, monkeypatch, capsys):
    good = predictors.make_predictor(INFO)
    faulty = replace(good, predict=lambda *tile: fault(good.predict(*tile)))
    monkeypatch.setattr(predictors, "choose_device", lambda *_: "cuda:0")
    monkeypatch.setattr(
        predictors, "make_predictor", lambda _, device, *rest: good if device == "cpu" else faulty
    )
    assert predictors.choose_predictor(INFO, Settings(), 1e9) is (good if message else faulty)
    assert message in capsys.readouterr().err


def test_tf32_is_off_until_the_last_thread_leaves():
    conv = torch.backends.cudnn.conv
    before = conv.fp32_precision, torch.backends.cudnn.allow_tf32  # training turns it off
    with accelerated._WithoutTf32():
        with accelerated._WithoutTf32():
            pass
        assert conv.fp32_precision == "ieee"
    assert (conv.fp32_precision, torch.backends.cudnn.allow_tf32) == before


def test_the_gpu_benchmark_runs_on_the_cpu(tmp_path, monkeypatch):
    def narrow(folder):
        path = untrained(folder, "msmsfnet")
        return load_model(path), path

    monkeypatch.setattr(gpu, "full_size_msmsfnet", narrow)
    *rates, network = gpu.gpu(tmp_path, quick=True, device="cpu")
    assert all(row.ours.endswith("Mpx/s") for row in rates) and "as fast" in network.result


def in_torch_on_the_cpu(image, model, **options):
    """What a GPU is held against. A GPU's host may lack the CPU runtime."""
    return detect(image, load_model(model), device="cpu", **options)


@pytest.mark.cuda
@pytest.mark.parametrize("model", ["gr", DEFAULT_MODEL, "gr-hed-small"])
@pytest.mark.parametrize(("precision", "tile"), [("auto", None), ("auto", 112), ("float32", 200)])
def test_a_gpu_agrees_with_the_cpu(model, precision, tile):
    image = IMAGE.copy()
    image[200, 300] = 3e3  # a point target, beside which TF32 would show
    expected = in_torch_on_the_cpu(image, model)
    result = detect(image, model, device="cuda", precision=precision, tile=tile)
    tolerance = 1e-3 if precision == "float32" else 0.06
    np.testing.assert_allclose(result.strength, expected.strength, atol=tolerance)
    assert disagreement(expected, result) < 0.15 and (result.valid == expected.valid).all()


@pytest.mark.cuda
def test_a_gpu_blends_tiles_and_combines_channels(tmp_path):
    model, stack = untrained(tmp_path, "cats"), np.stack([IMAGE, fields(IMAGE.shape, 1)])
    options = {"stack": True, "threshold": 0.5, "tile": 128}
    np.testing.assert_allclose(
        detect(stack, model, device="cuda", **options).strength,
        in_torch_on_the_cpu(stack, model, **options).strength,
        atol=0.03,
    )


@pytest.mark.cuda
def test_a_sound_gpu_passes_the_check_of_auto():
    info = model_info(load_model(DEFAULT_MODEL))
    assert devices.gpu_problem() is None
    assert predictors.choose_predictor(info, Settings(), 1e12).device_bytes > 2**28
