"""Running a model in torch: on a GPU, in bf16 on the CPU, or because it is already in memory."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from sar_edges.errors import ModelError
from sar_edges.models.metadata import ModelInfo
from sar_edges.models.weights import load_model


class TorchRuntime:
    """A model's methods on a device. Their outputs stay there until they are fetched."""

    eight_bit = False

    def __init__(self, info: ModelInfo, device: str, reduced: bool) -> None:
        self.device = torch.device(device)
        self.on_gpu = self.device.type == "cuda"
        self.half = _half_type(info, self.device) if reduced else None
        # Threads take turns on a GPU, so it holds the activations of one tile.
        self._turn = threading.Lock()
        with self._running(None):
            self.model = deepcopy(load_model(info).for_inference()).to(self.device)

    def run(self, name: str, *inputs: np.ndarray | Tensor, threads: int = 1) -> list[Tensor]:
        """The outputs of one method. Inputs of any real type are taken as float32."""
        staged = [self._staged(each) for each in inputs]
        with (
            self._running(threads),
            torch.autocast(self.device.type, self.half, enabled=self.half is not None),
        ):
            tensors = [each.to(self.device, non_blocking=True).float() for each in staged]
            outputs = getattr(self.model, name)(*tensors)
        return [outputs] if isinstance(outputs, Tensor) else list(outputs)

    def fetch(self, output: Tensor) -> np.ndarray:
        if self.on_gpu:
            with torch.cuda.device(self.device):
                output = torch.empty(output.shape, pin_memory=True).copy_(output)
        return output.float().numpy()

    def _staged(self, array: np.ndarray | Tensor) -> Tensor:
        if isinstance(array, Tensor):
            return array
        dtype = torch.bool if array.dtype == bool else torch.float32
        with torch.cuda.device(self.device if self.on_gpu else -1):
            staged = torch.empty(array.shape, dtype=dtype, pin_memory=self.on_gpu)
        staged.numpy()[...] = array
        return staged

    @contextmanager
    def _running(self, threads: int | None) -> Iterator[None]:
        with torch.no_grad(), ExitStack() as stack:
            if self.on_gpu:
                stack.enter_context(self._turn)
                stack.enter_context(_WithoutTf32())
                stack.enter_context(torch.cuda.device(self.device))  # each thread starts on GPU 0
            elif threads:
                stack.callback(torch.set_num_threads, torch.get_num_threads())
                torch.set_num_threads(threads)
            try:
                yield
            except torch.OutOfMemoryError as error:
                raise ModelError(
                    f"{self.device} is out of memory; pass a smaller --tile"
                ) from error


class _WithoutTf32:
    """Makes float32 on GPUs exact, as the front ends need, until the last thread has left."""

    _lock, _inside = threading.Lock(), 0
    _backends: ClassVar[list[Any]] = [torch.backends.cudnn.conv, torch.backends.cuda.matmul]  # type: ignore[attr-defined]
    _saved: ClassVar[list[str]] = []

    def __enter__(self) -> None:
        with self._lock:
            _WithoutTf32._inside += 1
            if self._inside == 1:
                self._saved[:] = [backend.fp32_precision for backend in self._backends]
                self._set(["ieee"] * len(self._backends))

    def __exit__(self, *_: object) -> None:
        with self._lock:
            _WithoutTf32._inside -= 1
            if not self._inside:
                self._set(self._saved)

    def _set(self, precisions: list[str]) -> None:
        for backend, precision in zip(self._backends, precisions, strict=True):
            backend.fp32_precision = precision


def _half_type(info: ModelInfo, device: torch.device) -> torch.dtype | None:
    """fp16 is eight times as exact as bf16, but only bounded activations are sure to fit it."""
    if device.type != "cuda":
        return torch.bfloat16
    if info.is_light:
        return torch.float16
    return torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else None
