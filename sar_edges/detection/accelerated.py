"""Running a model in torch: on a GPU, or in bf16 on the CPU."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from queue import LifoQueue

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sar_edges.detection.layout import GPU_WORKERS
from sar_edges.detection.streaming import Planes
from sar_edges.detection.thinning import LOW_SHARE, ORIENTATION_RADIUS, WAYS, ridge_reach
from sar_edges.errors import ModelError
from sar_edges.linking import SLOPE, STRONG, WEAK
from sar_edges.models.model import EdgeModel
from sar_edges.strip import INVALID, STRONGEST


class TorchRunner:
    """A model on a device. Tiles in flight have a CUDA stream each, so that copies overlap."""

    def __init__(self, model: EdgeModel, device: str, reduced: bool, threads: int) -> None:
        self.device, self.threads = torch.device(device), threads
        self.on_gpu = self.device.type == "cuda"
        self.half = _half_type(model, self.on_gpu) if reduced else None
        self.model = model.for_inference().to(self.device)
        self._streams: LifoQueue[torch.cuda.Stream] = LifoQueue()
        if self.on_gpu:
            for _ in range(GPU_WORKERS):
                self._streams.put(torch.cuda.Stream(self.device))
            torch.cuda.synchronize(self.device)  # those streams will read the weights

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
        with torch.autocast(self.device.type, self.half, enabled=self.half is not None):
            return self.model(image[None], valid[None, None])[0, 0]

    @contextmanager
    def _running(self) -> Iterator[None]:
        with torch.inference_mode(), ExitStack() as stack:
            if self.on_gpu:
                stream = self._streams.get()
                stack.callback(self._streams.put, stream)
                stack.enter_context(torch.cuda.stream(stream))
            else:
                stack.callback(torch.set_num_threads, torch.get_num_threads())
                torch.set_num_threads(self.threads)
            try:
                yield
            except torch.OutOfMemoryError as error:
                raise ModelError(
                    f"{self.device} is out of memory; pass a smaller --tile"
                ) from error

    def _upload(self, array: np.ndarray) -> Tensor:
        dtype = torch.bool if array.dtype == bool else torch.float32
        staged = torch.empty(array.shape, dtype=dtype, pin_memory=self.on_gpu)
        staged.numpy()[...] = array
        return staged.to(self.device, non_blocking=True)

    def _download(self, planes: dict[str, Tensor]) -> Planes:
        staged = {name: plane.to("cpu", non_blocking=True) for name, plane in planes.items()}
        if self.on_gpu:
            torch.cuda.current_stream(self.device).synchronize()
        return {name: plane.numpy() for name, plane in staged.items()}


def _half_type(model: EdgeModel, on_gpu: bool) -> torch.dtype | None:
    """fp16 is eight times as exact as bf16, but only normalised layers are sure to fit it."""
    if on_gpu and model.spec.architecture == "compact":
        return torch.float16
    native = not on_gpu or torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native else None


def find_ridges(strength: Tensor, valid: Tensor, high: Tensor, radius: int) -> Tensor:
    """`thinning.find_ridges` for tensors, with its sums in the same order."""
    height, width = strength.shape
    both = functional.pad(torch.stack([strength * valid, valid.float()]), [1] * 4)
    both = both[:, :-2] + 2 * both[:, 1:-1] + both[:, 2:]
    sums, weights = both[..., :-2] + both[..., 2:] + 2 * both[..., 1:-1]
    rim = ridge_reach(radius)
    smooth = functional.pad((sums / weights).where(valid, torch.nan), [1] * 4, value=torch.nan)
    smooth = functional.pad(smooth, [rim - 1] * 4)

    def shifted(dy: int, dx: int) -> Tensor:
        return smooth[rim + dy : rim + dy + height, rim + dx : rim + dx + width]

    def is_peak(dy: int, dx: int) -> Tensor:
        here = shifted(0, 0)
        peak = (here > shifted(-dy, -dx)) & (here >= shifted(dy, dx))
        steps = max(radius - abs(dy * dx), 1)
        for sign in (-1, 1):
            *within, near, far = (
                shifted(sign * step * dy, sign * step * dx) for step in range(2, steps + 3)
            )
            for other in within:
                peak &= ~(other > here)
            peak &= ~(near.isnan() & far.isnan())
        return peak

    across, down = smooth[1:-1, 2:] - smooth[1:-1, :-2], smooth[2:, 1:-1] - smooth[:-2, 1:-1]
    terms = torch.stack([across * across - down * down, (across + across) * down]).nan_to_num(0)
    offsets = range(rim - 1 - ORIENTATION_RADIUS, rim + ORIENTATION_RADIUS)
    in_rows = _total([terms[..., offset : offset + width] for offset in offsets])
    straight, slanted = _total([in_rows[:, offset : offset + height] for offset in offsets])
    in_row, in_column, falling, rising = (is_peak(*way) for way in WAYS)
    ridge = torch.where(
        slanted.abs() > straight.abs(),
        torch.where(slanted < 0, rising, falling),
        torch.where(straight < 0, in_column, in_row),
    )
    grades = torch.full_like(valid, WEAK, dtype=torch.uint8).masked_fill_(strength >= high, STRONG)
    return grades.masked_fill_(~ridge, SLOPE) * (valid & (strength >= high * LOW_SHARE))


def _total(parts: list[Tensor]) -> Tensor:
    return sum(parts[1:], parts[0])
