"""The processes that share a run under torchrun, or the one process that runs alone."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
from torch import distributed

from sar_edges.detection.devices import gpu_problem, has_driver, say_using_cpu
from sar_edges.detection.settings import Settings
from sar_edges.errors import UsageError

PATIENCE = timedelta(hours=2)  # the others wait while the main one validates


@dataclass(frozen=True)
class Processes:
    """This process's place. Only the main process validates and writes."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def mean(self, value: float) -> float:
        """The mean over processes, the same in each. It waits for them, but not for a GPU."""
        if self.size == 1:
            return value
        total = torch.tensor(value, dtype=torch.float64)
        distributed.all_reduce(total)
        return total.item() / self.size

    def wait(self) -> None:
        """Return when every process has come this far."""
        self.mean(0.0)


@contextmanager
def join_processes(device_name: str) -> Iterator[Processes]:
    """Join the processes that torchrun started, if any. Each takes the GPU of its local rank."""
    size = int(os.environ.get("WORLD_SIZE", 1))
    device = _claim_device(device_name, int(os.environ.get("LOCAL_RANK", 0)), size)
    if size == 1:
        yield Processes(device)
        return
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    distributed.init_process_group(backend, timeout=PATIENCE)
    try:
        yield Processes(device, distributed.get_rank(), size)
    finally:
        distributed.destroy_process_group()


def _claim_device(name: str, local_rank: int, size: int) -> torch.device:
    name = Settings(device=name).device
    if name == "cpu" or (name == "auto" and not has_driver()):
        return torch.device("cpu")
    index = int(name.partition(":")[2] or 0) + local_rank
    if problem := gpu_problem(index):
        # Processes must agree on the kind of device, so one cannot fall back while others go on.
        if name != "auto" or (size > 1 and torch.cuda.is_available()):
            raise UsageError(f"cannot train on cuda:{index}: {problem}; use --device cpu")
        say_using_cpu(problem)
        return torch.device("cpu")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)
