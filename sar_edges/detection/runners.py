"""The ways to run a model on one tile, and the choice between them."""

import os
import threading
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from sar_edges.detection.settings import Settings
from sar_edges.errors import UsageError
from sar_edges.machine import has_bfloat16
from sar_edges.models.metadata import ModelInfo, model_info

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

# From a (C, H, W) image and (H, W) validity, of a size that the model takes, to (H, W) strength.
Runner = Callable[[np.ndarray, np.ndarray], np.ndarray]

LARGE_MODEL = 4_000_000  # parameters; below this, bf16 does not repay torch's start-up
_LOADING = threading.Lock()  # torch's exporter is not safe in threads
_NVIDIA_DRIVERS = (
    "/dev/nvidiactl",
    "/usr/lib/wsl/lib/libcuda.so",
    "C:/Windows/System32/nvcuda.dll",
)


def choose_device(info: ModelInfo, device: str) -> str:
    """`cpu` or `cuda:N`. Unless a GPU is asked for or may be there, torch is not imported."""
    worth_a_look = info.spec.architecture != "gr" and any(map(os.path.exists, _NVIDIA_DRIVERS))
    if device == "cpu" or (device == "auto" and not worth_a_look):
        return "cpu"
    import torch

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if device == "auto" and not count:
        return "cpu"
    index = int(device.partition(":")[2] or (torch.cuda.current_device() if count else 0))
    if index >= count:
        raise UsageError(f"--device {device}: torch finds {count} CUDA devices; use --device cpu")
    return f"cuda:{index}"


def choose_runner(info: ModelInfo, settings: Settings, device: str, threads: int) -> Runner:
    """The fastest way to run a model, with `threads` sharing each tile. Loading is done once."""
    if info.spec.architecture == "gr" and device == "cpu":
        from sar_edges.detection.ratio import gr_strength

        return lambda image, valid: gr_strength(image[0], valid, info.spec.options["alpha"])
    reduced = settings.precision == "auto" and (device != "cpu" or info.parameters > LARGE_MODEL)
    # A forked child must not use its parent's sessions, whose threads it lacks.
    identity = (info.path.stat().st_mtime_ns, info.path.stat().st_ino, os.getpid())
    with _LOADING:
        return _load(info.path.resolve(), settings.alpha, device, reduced, threads, identity)


@lru_cache(maxsize=4)
def _load(
    path: Path, alpha: float | None, device: str, reduced: bool, threads: int, _identity: object
) -> Runner:
    if device == "cpu" and not (reduced and has_bfloat16()):
        from sar_edges.detection.graphs import cached_graph

        if graph := cached_graph(model_info(path)):
            return partial(run_graph, open_session(graph, threads))
        reduced = False
    from sar_edges.detection.accelerated import TorchRunner
    from sar_edges.models.weights import load_model

    return TorchRunner(load_model(path, alpha), device, reduced, threads)


def open_session(graph: bytes, threads: int) -> "InferenceSession":
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.enable_mem_pattern = False  # it would reserve a block for each size of tile
    options.log_severity_level = 4  # failures are raised
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def run_graph(session: "InferenceSession", image: np.ndarray, valid: np.ndarray) -> np.ndarray:
    inputs = {"image": image[None], "valid": valid[None, None].astype(np.float32)}
    return session.run(None, inputs)[0][0, 0]
