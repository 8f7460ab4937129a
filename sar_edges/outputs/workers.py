"""Work that the writers hand to threads."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, TypeVar

from sar_edges.machine import count_cores

Result = TypeVar("Result")
_WORTH_THREADS = 4_000_000  # pixels


class Workers:
    """A pool of threads. With fewer than two, all is done at once in the caller's thread."""

    def __init__(self, threads: int = 1) -> None:
        self.threads = threads
        self._pool = ThreadPoolExecutor(threads) if threads > 1 else None

    @classmethod
    def for_scene(cls, shape: tuple[int, int], threads: int | None = None) -> "Workers":
        """So many threads, or one for each core; but none for a small scene."""
        return cls(threads or count_cores()) if shape[0] * shape[1] > _WORTH_THREADS else cls()

    def submit(self, work: Callable[..., Result], *arguments: Any) -> Future[Result]:
        if self._pool:
            return self._pool.submit(work, *arguments)
        done: Future[Result] = Future()
        done.set_result(work(*arguments))
        return done

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)


class InOrder(Generic[Result]):
    """Hands the results of tasks to `consume`, in their order and in the caller's thread.

    At most `ahead` tasks are left unfinished, which bounds the memory that they hold.
    """

    def __init__(self, workers: Workers, consume: Callable[[Result], None], ahead: int) -> None:
        self._workers, self._consume, self._ahead = workers, consume, ahead
        self._pending: deque[Future[Result]] = deque()

    def submit(self, work: Callable[..., Result], *arguments: Any) -> None:
        self._pending.append(self._workers.submit(work, *arguments))
        while self._pending and (len(self._pending) > self._ahead or self._pending[0].done()):
            self._consume(self._pending.popleft().result())

    def finish(self) -> None:
        while self._pending:
            self._consume(self._pending.popleft().result())
