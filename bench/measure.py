"""Timing commands and functions, and the rows of the table."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

# A child's peak memory starts from its parent's, so a bare interpreter stands between them.
_LAUNCHER = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
code = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
wall, used = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
print(json.dumps([wall, used.ru_utime + used.ru_stime, used.ru_maxrss / 2**20]))
sys.exit(code)
"""


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_gib: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.peak_gib:.2f} GiB"


class Row(NamedTuple):
    work: str
    ours: str
    beside: str = ""
    result: str = ""


def run(*command: object) -> Usage:
    """What a command takes from start to exit. Linux only, for the unit of memory."""
    words = [str(word) for word in command]
    usage = Usage(*json.loads(subprocess.check_output([sys.executable, "-Sc", _LAUNCHER, *words])))
    shown = " ".join(word.rpartition("/")[2] for word in words if "\n" not in word)
    print("{:7.2f} s {:7.2f} CPU-s {:5.2f} GiB ".format(*usage), shown, file=sys.stderr)
    return usage


def sar_edges(*arguments: object) -> Usage:
    return run(sys.executable, "-m", "sar_edges", *arguments, "--quiet")


def best_of(repeats: int, function: Callable[[], object]) -> float:
    """The least seconds that a function takes, after one call to warm up."""
    function()
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def print_table(rows: Iterable[Row]) -> None:
    """Print each row as Markdown, as soon as it is measured."""
    print("| Work | sar-edges | Beside | Result |\n|---|---|---|---|", flush=True)
    for row in rows:
        print("|", " | ".join(row), "|", flush=True)
