"""How far a batch has come."""

from collections.abc import Callable

from sar_edges.batch.report import Outcome
from sar_edges.batch.task import Task
from sar_edges.detection.job import Progress


class Tracker:
    """Collects outcomes, and tells the caller's callbacks."""

    def __init__(
        self,
        tasks: list[Task],
        progress: Progress | None,
        on_outcome: Callable[[Outcome], None] | None,
    ) -> None:
        self._tasks, self._progress, self._on_outcome = tasks, progress, on_outcome
        self._outcomes: dict[str, Outcome] = {}
        self._shares: dict[str, float] = {}  # of the scenes under way

    def advance(self, task: Task, done: float, total: float) -> None:
        """Note that a scene is partly done."""
        if done < total:
            self._shares[task.source] = max(done / total, self._shares.get(task.source, 0))
            self._report()

    def finish(self, task: Task, outcome: Outcome | None) -> None:
        """Note a scene's outcome; None leaves it for later."""
        if outcome:
            self._outcomes[task.source] = outcome
            self._shares.pop(task.source, None)
            if self._on_outcome:
                self._on_outcome(outcome)
            self._report()

    def unfinished(self) -> list[Task]:
        return [task for task in self._tasks if task.source not in self._outcomes]

    def outcomes(self) -> list[Outcome]:
        return [self._outcomes[task.source] for task in self._tasks]

    def _report(self) -> None:
        if self._progress:
            self._progress(len(self._outcomes) + sum(self._shares.values()), len(self._tasks))
