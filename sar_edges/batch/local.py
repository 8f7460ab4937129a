"""Running a batch on this machine.

Small scenes run side by side, a process and a core each. Large ones are put off, then run few at
a time on many cores each, which bounds memory.
"""

import math
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from threading import Lock, Thread

from sar_edges.batch.report import Outcome
from sar_edges.batch.task import Task, run_task
from sar_edges.batch.tracker import Tracker
from sar_edges.batch.worker import Worker, WorkerDiedError
from sar_edges.detection.devices import choose_device
from sar_edges.machine import count_cores

SMALL_PIXELS = 16_000_000
CORES_PER_LARGE_SCENE = 8  # beyond this, one scene's reading no longer keeps up
POLL_SECONDS = 0.1  # between looks at scenes that another run has


def run_here(tasks: list[Task], tracker: Tracker) -> None:
    """Run the tasks one after another in this process."""
    while tasks:
        for task in tasks:
            tracker.finish(task, run_task(task, progress=partial(tracker.advance, task)))
        tasks = tracker.unfinished()
        time.sleep(POLL_SECONDS * bool(tasks))


def run_in_workers(tasks: list[Task], tracker: Tracker, workers: int | None) -> None:
    """Run the tasks in worker processes: `workers` of them, or as many as suit the scenes."""
    options = tasks[0].options
    cores = options.settings.threads or count_cores()
    devices = [choose_device(options.info, options.settings.device)]
    if devices != ["cpu"]:
        if ":" not in options.settings.device:
            devices = gpus()
        workers = workers or len(devices)
    elif not options.info.is_ratio:
        from sar_edges.models.graphs import find_graphs

        find_graphs(options.info.spec)  # or each worker would export the model for itself
    pool = _Pool(tracker, cores, devices)
    try:
        if not workers and min(len(tasks), cores) > 1:
            pool.run(tasks, cores, SMALL_PIXELS)
        while tasks := tracker.unfinished():
            pool.run(tasks, workers or max(cores // CORES_PER_LARGE_SCENE, 1), math.inf)
            time.sleep(POLL_SECONDS * bool(tracker.unfinished()))
    finally:
        pool.close()


def gpus() -> list[str]:
    import torch

    return [f"cuda:{index}" for index in range(torch.cuda.device_count())]


class _Pool:
    """Workers, each fed by a thread of its own. Only the caller's thread uses the tracker."""

    def __init__(self, tracker: Tracker, cores: int, devices: list[str]) -> None:
        self._tracker, self._cores, self._devices = tracker, cores, devices
        self._workers: dict[int, Worker] = {}
        self._feeders: list[Thread] = []
        self._waiting: deque[Task] = deque()
        self._events: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._starting, self._closed = Lock(), False

    def run(self, tasks: list[Task], size: int, max_pixels: float) -> None:
        """Offer each task once to one of `size` workers."""
        size = min(size, len(tasks))
        for slot in [slot for slot in self._workers if slot >= size]:
            self._workers.pop(slot).close()
        self._waiting.extend(tasks)
        self._feeders = []
        for slot in range(size):
            feeder = Thread(target=self._feed, args=(slot, size, max_pixels), daemon=True)
            feeder.start()
            self._feeders.append(feeder)
        for _ in range(size):
            for event in iter(self._events.get, None):
                event()

    def close(self) -> None:
        self._waiting.clear()
        with self._starting:
            self._closed = True
            for worker in self._workers.values():
                worker.kill()
        for feeder in self._feeders:
            feeder.join()
        for worker in self._workers.values():
            worker.close()

    def _feed(self, slot: int, size: int, max_pixels: float) -> None:
        threads, device = max(self._cores // size, 1), self._devices[slot % len(self._devices)]
        with suppress(IndexError):
            while task := self._waiting.popleft():
                try:
                    outcome = self._try(
                        slot, task.running(threads=threads, device=device), max_pixels
                    )
                except Exception as error:
                    outcome = task.failure(error)
                self._events.put(partial(self._tracker.finish, task, outcome))
        self._events.put(None)

    def _try(self, slot: int, task: Task, max_pixels: float, again: bool = True) -> Outcome | None:
        """A death may not be the scene's fault, so the scene gets a second worker."""

        def progress(done: float, total: float) -> None:
            self._events.put(partial(self._tracker.advance, task, done, total))

        with self._starting:
            if self._closed:
                return None
            if slot not in self._workers:
                self._workers[slot] = Worker()
        try:
            return self._workers[slot].run(task, max_pixels, progress)
        except WorkerDiedError:
            with self._starting:
                self._workers.pop(slot).close()
            if not again:
                raise
        return self._try(slot, task, max_pixels, again=False)
