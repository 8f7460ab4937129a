"""Running on dask.distributed: by scene, and by blocks of rows when the scenes are few."""

import math
import time
import zlib
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import distributed
import numpy as np

from sar_edges.batch.inputs import locate
from sar_edges.batch.local import POLL_SECONDS, gpus
from sar_edges.batch.report import Outcome
from sar_edges.batch.task import Task, run_task, with_absolute_paths
from sar_edges.batch.tracker import Tracker
from sar_edges.batch.worker import WorkerDiedError
from sar_edges.detection.devices import choose_device
from sar_edges.detection.job import JobOptions, StripSource
from sar_edges.detection.settings import Settings
from sar_edges.errors import SarEdgesError
from sar_edges.scenes import Scene, Source, open_scene
from sar_edges.strip import Strip

CONNECT_SECONDS = 10
WORKER_SECONDS = 300  # for a first worker to join
FEW_SCENES = 16  # the client writes what comes in blocks, and keeps up with about this many cores
SMALL_PIXELS = 4_000_000  # such a scene is not worth cutting
BLOCK_PIXELS = 32_000_000
MIN_BLOCK_ROWS = 256


@contextmanager
def connect(address: str) -> Iterator[distributed.Client]:
    """A client of the scheduler, once that has a worker."""
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SarEdgesError(
            f"no dask scheduler answers at {address}; start one with `dask scheduler`, "
            "and give the address that it prints"
        ) from error
    try:
        try:
            client.wait_for_workers(1, timeout=WORKER_SECONDS)
        except TimeoutError:
            raise SarEdgesError(
                f"{address} has no workers; start `dask worker {address}`"
            ) from None
        yield client
    finally:
        client.close()


def run_on_cluster(tasks: list[Task], tracker: Tracker, address: str) -> None:
    """Run the tasks on the scheduler's workers, which must see the same paths."""
    with connect(address) as client:
        few = min(_slots(client), FEW_SCENES)
        _by_scene(client, tasks, tracker, SMALL_PIXELS)
        while tasks := tracker.unfinished():
            if len(tasks) >= few:
                _by_scene(client, tasks, tracker, math.inf)
            else:
                for task in tasks:
                    blocks = by_blocks(client, [task.source], task.options)
                    progress = partial(tracker.advance, task)
                    tracker.finish(task, run_task(task, progress=progress, strip_source=blocks))
            time.sleep(POLL_SECONDS * bool(tracker.unfinished()))


def by_blocks(client: distributed.Client, sources: list[str], options: JobOptions) -> StripSource:
    """A stand-in for `detect_strips` that has the cluster's workers do blocks of rows."""
    source = list(map(locate, sources)) if len(sources) > 1 else locate(sources[0])
    options = with_absolute_paths(options)

    def detect(scene: Scene, _: Settings, **request: Any) -> Generator[Strip, None, None]:
        slots, (height, width) = min(_slots(client), FEW_SCENES), scene.window.shape
        step = max(min(BLOCK_PIXELS // width, math.ceil(height / slots / 2)), MIN_BLOCK_ROWS)
        submit = partial(client.submit, _detect_block, source, options, request, pure=False)
        blocks = (submit(range(top, min(top + step, height))) for top in range(0, height, step))
        ahead = deque(islice(blocks, 2 * slots))
        while ahead:
            ahead.extend(islice(blocks, 1))
            for strip in _result(ahead.popleft()):
                edges = np.frombuffer(bytearray(zlib.decompress(strip.edges)), np.uint8)
                yield replace(strip, edges=edges.reshape(-1, width))

    return detect


def _by_scene(
    client: distributed.Client, tasks: list[Task], tracker: Tracker, max_pixels: float
) -> None:
    waiting = iter(tasks)
    running: dict[distributed.Future, Task] = {}
    completed = distributed.as_completed(loop=client.loop)

    def top_up() -> None:
        # A bounded queue, so that a million scenes do not swamp the scheduler.
        for task in islice(waiting, 10_000 - len(running)):
            future = client.submit(_run_task, task, max_pixels, pure=False)
            running[future] = task
            completed.add(future)

    top_up()
    for future in completed:
        task = running.pop(future)
        try:
            outcome = _result(future)
        except Exception as error:
            outcome = task.failure(error)
        tracker.finish(task, outcome)
        top_up()


def _result(future: distributed.Future) -> Any:
    try:
        return future.result()
    except distributed.KilledWorker:
        raise WorkerDiedError(
            "every worker that took it died; if memory ran out, give them fewer threads"
        ) from None
    except distributed.client.FutureCancelledError:
        raise SarEdgesError("the scheduler was lost; run the same command again") from None


def _slots(client: distributed.Client) -> int:
    return max(sum(client.nthreads().values()), 1)


def _run_task(task: Task, max_pixels: float) -> Outcome | None:
    return run_task(replace(task, options=_on_this_worker(task.options)), max_pixels)


def _detect_block(
    source: Source, options: JobOptions, request: dict[str, Any], rows: range
) -> list[Strip]:
    """A block's strips. Their edges, being sparse, travel compressed."""
    from sar_edges.detection.pipeline import detect_strips

    settings = _on_this_worker(options).settings
    request = {**request, "plan": replace(request["plan"], info=options.info)}
    with open_scene(source, options.reading, options.settings.threads) as scene:
        return [
            replace(strip, edges=np.frombuffer(zlib.compress(strip.edges.tobytes(), 1), np.uint8))
            for strip in detect_strips(scene, settings, rows=rows, **request)
        ]


def _on_this_worker(options: JobOptions) -> JobOptions:
    """Each of a worker's threads runs a task of its own, on the worker's GPU if it has one."""
    device = options.settings.device
    if ":" not in device and choose_device(options.info, device) != "cpu":
        device = _own_gpu(distributed.get_worker())
    return options.running(threads=1, device=device)


def _own_gpu(worker: distributed.Worker) -> str:
    """The workers of a host take its GPUs in turn, and each keeps its own."""
    if "sar_edges_gpu" not in worker.extensions:
        host, devices = worker.address.rpartition(":")[0], gpus()
        addresses = distributed.get_client().nthreads()
        neighbours = sorted(each for each in addresses if each.rpartition(":")[0] == host)
        worker.extensions["sar_edges_gpu"] = devices[
            neighbours.index(worker.address) % len(devices)
        ]
    return worker.extensions["sar_edges_gpu"]
