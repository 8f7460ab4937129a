"""Run the command, and print how much of its CPU time only one thread can spend.

The three figures are the seconds of the main thread, start-up included, of all the pools that have
a single worker, and of the whole process.
"""

import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from sar_edges.cli import main

_submit, _seconds = ThreadPoolExecutor.submit, []


def _timed_submit(pool: Any, work: Callable[..., Any], /, *arguments: Any, **more: Any) -> Any:
    def timed() -> Any:
        start = time.thread_time()
        try:
            return work(*arguments, **more)
        finally:
            if pool._max_workers == 1:
                _seconds.append(time.thread_time() - start)

    return _submit(pool, timed)


if __name__ == "__main__":
    ThreadPoolExecutor.submit = _timed_submit  # type: ignore[method-assign, assignment]
    try:
        main(sys.argv[1:])
    finally:
        print(time.thread_time(), sum(_seconds), time.process_time())
