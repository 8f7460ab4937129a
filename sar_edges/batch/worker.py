"""A worker process of the local pool, and the parent's handle on it.

It is a plain subprocess, so a caller's script needs no `__main__` guard, it ends the moment that
its parent does, and its death costs one scene. Only the two of them see the pickles on its pipes.

No library gives all three. Pebble is as fast but needs the guard. Loky took 17% more processor time
on 200 chips and 40% more on two, and one worker's death fails every scene. The workers of both
outlive a killed parent, and would go on holding its outputs' locks.
"""

import os
import pickle
import subprocess
import sys
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from typing import IO, Any

from sar_edges.batch.report import Outcome
from sar_edges.batch.task import Task, run_task
from sar_edges.detection.job import Progress
from sar_edges.errors import SarEdgesError


class WorkerDiedError(SarEdgesError):
    """The process that had a scene crashed or was killed."""


class Worker:
    """A process that runs tasks one after another, and keeps its model loaded."""

    def __init__(self) -> None:
        environment = {"OPENBLAS_NUM_THREADS": "1", **os.environ}
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
            start_new_session=True,  # Ctrl-C is the parent's to handle
        )

    def run(self, task: Task, max_pixels: float, progress: Progress) -> Outcome | None:
        """What `run_task` gives there."""
        requests, answers = self._process.stdin, self._process.stdout
        assert requests and answers
        try:
            _send(requests, (task, max_pixels))
            while isinstance(answer := pickle.load(answers), tuple):
                progress(*answer)
        except (OSError, EOFError, pickle.UnpicklingError):
            raise WorkerDiedError(
                f"its worker died with status {self._process.wait()}; "
                "if memory ran out, pass fewer --workers"
            ) from None
        return answer

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        with suppress(OSError), self._process:
            self.kill()


def serve() -> None:
    """Answer the parent's requests."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not pass for an answer
    requests: SimpleQueue[tuple[Task, float]] = SimpleQueue()

    def listen() -> None:
        try:
            while True:
                requests.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(0)

    def progress(done: float, total: float) -> None:
        if done < total:
            _send(answers, (done, total))

    Thread(target=listen, daemon=True).start()
    with suppress(BrokenPipeError):
        while True:
            _send(answers, run_task(*requests.get(), progress))
    os._exit(0)


def _send(pipe: IO[bytes], message: Any) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()
