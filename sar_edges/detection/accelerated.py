"""Running a model in torch: on a GPU, or in bf16 on the CPU."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sar_edges.detection.linking import SLOPE, STRONG, WEAK
from sar_edges.detection.streaming import Planes
from sar_edges.detection.strip import INVALID, STRONGEST
from sar_edges.detection.thinning import LOW_SHARE, ORIENTATION_RADIUS, ridge_reach
from sar_edges.errors import ModelError
from sar_edges.models.model import EdgeModel


class TorchRunner:
    """A model on a device. Each calling thread has its own CUDA stream, so that copies overlap."""

    def __init__(self, model: EdgeModel, device: str, reduced: bool, threads: int) -> None:
        self.device, self.reduced, self.threads = torch.device(device), reduced, threads
        self.on_gpu = self.device.type == "cuda"
        model.network = model.network.for_inference()
        self.model = model.to(self.device)
        self._local = threading.local()
        if self.on_gpu:
            torch.cuda.synchronize(self.device)  # other streams will read the weights

    def __call__(self, image: np.ndarray, valid: np.ndarray) -> np.ndarray:
        with self._running():
            strength = self._strength(self._upload(image), self._upload(valid))
            return self._download({"strength": strength})["strength"]

    def grade(
        self,
        image: np.ndarray,
        valid: np.ndarray,
        high: np.ndarray,
        radius: int,
        keep_strength: bool,
    ) -> Planes:
        """`TileDetector.grade` on the device, from which two bytes a pixel come back."""
        with self._running():
            known = self._upload(valid)
            strength = self._strength(self._upload(image), known).nan_to_num(0) * known
            levels = (strength * (STRONGEST - 1) + 1.5).to(torch.uint8)
            planes = {
                "levels": levels.masked_fill(~known, INVALID),
                "grades": find_ridges(strength, known, self._upload(high), radius),
            }
            return self._download({**planes, "strength": strength} if keep_strength else planes)

    def _strength(self, image: Tensor, valid: Tensor) -> Tensor:
        # On a GPU fp16 is as fast as bf16, and eight times as exact.
        dtype = torch.float16 if self.on_gpu else torch.bfloat16
        with torch.autocast(self.device.type, dtype, enabled=self.reduced):
            return self.model(image[None], valid[None, None])[0, 0]

    @contextmanager
    def _running(self) -> Iterator[None]:
        if self.on_gpu and not hasattr(self._local, "stream"):
            self._local.stream = torch.cuda.Stream(self.device)
        threads = torch.get_num_threads()
        torch.set_num_threads(self.threads)
        try:
            with torch.inference_mode():
                if self.on_gpu:
                    with self._local.stream:
                        yield
                else:
                    yield
        except torch.OutOfMemoryError as error:
            raise ModelError(f"{self.device} is out of memory; pass a smaller --tile") from error
        finally:
            torch.set_num_threads(threads)

    def _upload(self, array: np.ndarray) -> Tensor:
        dtype = torch.bool if array.dtype == bool else torch.float32
        staged = torch.empty(array.shape, dtype=dtype, pin_memory=self.on_gpu)
        staged.numpy()[...] = array
        return staged.to(self.device, non_blocking=True)

    def _download(self, planes: dict[str, Tensor]) -> Planes:
        staged = {name: plane.to("cpu", non_blocking=True) for name, plane in planes.items()}
        if self.on_gpu:
            torch.cuda.current_stream().synchronize()
        return {name: plane.numpy() for name, plane in staged.items()}


def find_ridges(strength: Tensor, valid: Tensor, high: Tensor, radius: int) -> Tensor:
    """`thinning.find_ridges` for tensors, with its sums in the same order."""
    height, width = strength.shape
    both = functional.pad(torch.stack([strength * valid, valid.float()]), [1] * 4)
    both = both[:, :-2] + 2 * both[:, 1:-1] + both[:, 2:]
    sums, weights = both[..., :-2] + both[..., 2:] + 2 * both[..., 1:-1]
    rim = ridge_reach(radius)
    smooth = functional.pad((sums / weights).where(valid, torch.nan), [rim] * 4, value=torch.nan)

    def shifted(dy: int, dx: int) -> Tensor:
        return smooth[rim + dy : rim + dy + height, rim + dx : rim + dx + width]

    def is_peak(dy: int, dx: int) -> Tensor:
        here = shifted(0, 0)
        peak = (here > shifted(-dy, -dx)) & (here >= shifted(dy, dx))
        for distance in (sign * step for step in range(2, radius + 1) for sign in (-1, 1)):
            peak &= ~(shifted(distance * dy, distance * dx) > here)
        return peak

    across, down = smooth[1:-1, 2:] - smooth[1:-1, :-2], smooth[2:, 1:-1] - smooth[:-2, 1:-1]
    terms = (across * across - down * down).nan_to_num(0)
    offsets = range(rim - 1 - ORIENTATION_RADIUS, rim + ORIENTATION_RADIUS)
    in_rows = _total([terms[:, offset : offset + width] for offset in offsets])
    upright = _total([in_rows[offset : offset + height] for offset in offsets]) >= 0
    ridge = torch.where(upright, is_peak(0, 1), is_peak(1, 0))
    grades = torch.full_like(valid, WEAK, dtype=torch.uint8).masked_fill_(strength >= high, STRONG)
    return grades.masked_fill_(~ridge, SLOPE) * (valid & (strength >= high * LOW_SHARE))


def _total(parts: list[Tensor]) -> Tensor:
    return sum(parts[1:], parts[0])
