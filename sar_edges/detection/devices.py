"""Choosing between the CPU and a GPU."""

import math
import os
import sys
import warnings
from functools import cache
from importlib.util import find_spec

from sar_edges.errors import UsageError
from sar_edges.machine import count_cores
from sar_edges.models.metadata import ModelInfo

CUDA_START = 5.0  # seconds, with the import of torch
SECONDS_PER_BYTE = 7e-10  # of activations, on one core: roughly so for networks of every size
_NVIDIA_DRIVERS = (
    "/dev/nvidiactl",
    "/usr/lib/wsl/lib/libcuda.so",
    "C:/Windows/System32/nvcuda.dll",
)


def choose_device(info: ModelInfo, device: str, pixels: float = math.inf) -> str:
    """`cpu` or `cuda:N`, for a job of so many pixels. It imports torch only if a GPU may pay."""
    if device == "auto":
        seconds = pixels * info.pixel_bytes * SECONDS_PER_BYTE / count_cores()
        if info.is_ratio or seconds < CUDA_START or not (has_driver() and find_spec("torch")):
            return "cpu"
    elif device == "cpu":
        return device
    import torch

    started = torch.cuda.is_initialized()
    index = int(device.partition(":")[2] or (torch.cuda.current_device() if started else 0))
    if problem := gpu_problem(index):
        if device != "auto":
            raise UsageError(f"--device {device}: {problem}; use --device cpu")
        say_using_cpu(problem)
        return "cpu"
    return f"cuda:{index}"


def has_driver() -> bool:
    """Whether this machine has an NVIDIA driver, and has not been told to hide its GPUs."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not hidden and any(map(os.path.exists, _NVIDIA_DRIVERS))


@cache
def gpu_problem(index: int = 0) -> str | None:
    """Why torch cannot use a GPU, or None if it can."""
    import torch

    with warnings.catch_warnings(record=True, action="always") as complaints:
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
        if index >= count:
            causes = [str(each.message).partition("\n")[0] for each in complaints or ()]
            causes = causes if torch.version.cuda else ["this build of it is for the CPU alone"]
            return ": ".join([f"torch finds {count} CUDA devices", *causes[:1]])
        try:
            with torch.cuda.device(index):
                ones = torch.ones(1, 8, 8, 8, device=f"cuda:{index}")
                torch.nn.functional.conv2d(ones, ones).item()
        except RuntimeError as error:  # such as a build with no code for an older card
            reason = str(error).partition("\n")[0]
            return f"torch {torch.__version__} cannot run on cuda:{index} ({reason})"
    return None


def free_gpu_memory(device: str) -> int:
    """In bytes, with what torch holds unused."""
    import torch

    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + unused


@cache
def say_using_cpu(reason: str) -> None:
    """Tell the user, once, why a GPU that is present stays idle."""
    print(f"Using the CPU: {reason}.", file=sys.stderr)
