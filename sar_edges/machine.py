"""What the machine offers this process."""

import ctypes
import os
import platform
import sys
from contextlib import suppress
from pathlib import Path

_M_ARENA_MAX = -8


def count_cores() -> int:
    """The cores that this process may use, within a container's quota too."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, -(-quota // period))
    return cores


def has_bfloat16() -> bool:
    """Whether the processor multiplies bf16 itself. Emulated, it is far slower than fp32."""
    with suppress(OSError):
        return not {"avx512_bf16", "amx_bf16"}.isdisjoint(Path("/proc/cpuinfo").read_text().split())
    return False


def lacks_vnni() -> bool:
    """Whether this is an x86 processor that sums products of 8-bit numbers in only 16 bits."""
    from llvmlite.binding import get_host_cpu_features

    has = get_host_cpu_features().get
    return bool(has("sse2")) and not (has("avx512vnni") or has("avxvnni"))


def free_memory() -> int:
    """The bytes that this process could still take, within a container's limit too."""
    free = sys.maxsize
    with suppress(OSError, ValueError):
        words = Path("/proc/meminfo").read_text().split()
        free = int(words[words.index("MemAvailable:") + 1]) * 1024
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return free


def release_memory() -> None:
    """Hand freed memory back to the system. glibc keeps it, out of the reach of large arrays."""
    if sys.platform == "linux":
        with suppress(AttributeError):  # another C library
            ctypes.CDLL(None).malloc_trim(0)


def share_freed_memory() -> None:
    """Let threads reuse each other's freed memory. It holds for the whole process, for good.

    glibc would give each thread a heap of its own, which adds a sixth to a scene's peak.
    """
    if platform.libc_ver()[0] == "glibc" and "MALLOC_ARENA_MAX" not in os.environ:
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1 + count_cores() // 8)


def keep_freed_memory() -> None:
    """Let one tile reuse the memory of the last, which is much faster than getting new pages.

    glibc keeps up to twice the largest block that it has seen freed, if that is under 32 MiB.
    """
    import numpy as np

    np.empty(31 * 2**20, np.uint8)
