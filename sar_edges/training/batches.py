"""Batches, and the order in which samples fill them.

A batch is a pure function of the seed and of its number, the `draw`. So nothing random needs
saving, and neither resuming nor the number of workers changes what a run sees.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from sar_edges.datasets.labels import Kind
from sar_edges.errors import SarEdgesError
from sar_edges.training.recipe import Recipe


class Batch(NamedTuple):
    """Tensors of shape (B, C, H, W), but for a classifier's labels, which are (B,)."""

    image: Tensor
    valid: Tensor
    labels: Tensor
    clean: Tensor | None = None  # the amplitude before speckle
    photograph: Tensor | None = None  # what an optical model would be shown
    whitened: Tensor | None = None  # the amplitude with the looks that its phase adds


class BatchSource(Dataset):
    """Makes batches in two parts: `load` on the host, maybe in a worker, and `finish`."""

    count = 0  # samples in an epoch; 0 where there is no end to them
    workers = 0
    ahead = 1  # batches to keep ready on the CPU
    samples: Sequence[Any] = ()  # where they have annotations to score against
    notes: Sequence[str] = ()  # for the user: how the labels were read
    label_kind: Kind | None = None  # what they were found to show

    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        self.recipe = recipe
        self.device = device

    def load(self, draw: int) -> Any:
        """What must be read from disk for a batch."""

    def finish(self, loaded: Any, draw: int) -> Batch:
        """The batch on the device."""
        return Batch(*(tensor.to(self.device, non_blocking=True) for tensor in loaded))

    def batches(self, draws: Iterable[int], start_method: str | None = None) -> Iterator[Batch]:
        """The batches of these numbers, in order."""
        stream: Iterable[tuple[int, Any]] = map(self.__getitem__, draws)
        if self.workers:
            stream = DataLoader(
                self,
                batch_size=None,
                sampler=draws,
                num_workers=self.workers,
                collate_fn=tuple,
                pin_memory=self.device.type == "cuda",
                multiprocessing_context=start_method,
            )
        for draw, loaded in stream:
            if isinstance(loaded, Exception):
                raise loaded
            yield self.finish(loaded, draw)

    def __getitem__(self, draw: int) -> tuple[int, Any]:
        try:
            return draw, self.load(draw)
        except (SarEdgesError, OSError) as error:
            return draw, error  # raised in a worker, its message would gain a traceback

    def chosen(self, draw: int) -> list[int]:
        """The samples of a batch. Each epoch shows every sample once."""
        size = self.recipe.data.batch
        places = (divmod(place, self.count) for place in range(draw * size, (draw + 1) * size))
        return [int(_order(self.recipe.seed, epoch, self.count)[at]) for epoch, at in places]

    def random(self, draw: int) -> np.random.Generator:
        """The random numbers of a batch."""
        return np.random.default_rng([self.recipe.seed, 1, draw])


def prefetched(batches: Iterator[Batch], ahead: int) -> Iterator[Batch]:
    """The same endless batches, made in a thread while earlier ones are in use."""
    thread = ThreadPoolExecutor(1)
    coming = deque(thread.submit(batches.__next__) for _ in range(ahead))
    try:
        while True:
            coming.append(thread.submit(batches.__next__))
            yield coming.popleft().result()
    finally:
        thread.shutdown(cancel_futures=True)


@lru_cache(maxsize=2)
def _order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(count)


def upload(values: np.ndarray, device: torch.device, dtype: torch.dtype = torch.float32) -> Tensor:
    """Copy numbers to the device without waiting for the work queued on it."""
    tensor = torch.as_tensor(values, dtype=dtype)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def log_uniform(random: np.random.Generator, least: float, most: float, size: int) -> np.ndarray:
    """Factors whose logarithms are uniform; exactly `least` where there is no range."""
    return least * (most / least) ** random.random(size)
