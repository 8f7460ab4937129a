"""What became of each scene of a batch."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from sar_edges.errors import SarEdgesError
from sar_edges.names import printable

FORMAT_VERSION = 1
REPORT_NAME = "sar-edges-report.json"
_LISTED = 40  # in a longer batch, the table lists only the failures

Status = Literal["done", "skipped", "failed"]


@dataclass(frozen=True)
class Outcome:
    """One scene's end. `reason` says how it was read, why it was skipped, or why it failed."""

    input: str
    outputs: tuple[Path, ...]
    status: Status
    reason: str
    seconds: float = 0.0
    error: SarEdgesError | None = None

    @property
    def output(self) -> Path:
        return self.outputs[0]


@dataclass(frozen=True)
class BatchReport:
    """The outcomes in the order of the inputs, and the stray files that were passed over."""

    outcomes: list[Outcome]
    passed_over: list[str] = field(default_factory=list)

    @property
    def done(self) -> list[Outcome]:
        return self._having("done")

    @property
    def skipped(self) -> list[Outcome]:
        return self._having("skipped")

    @property
    def failed(self) -> list[Outcome]:
        return self._having("failed")

    @property
    def counts(self) -> dict[str, int]:
        return {"done": len(self.done), "skipped": len(self.skipped), "failed": len(self.failed)}

    def raise_for_failures(self) -> None:
        """Raise the first failed scene's own error, if there is one."""
        for outcome in self.outcomes:
            if outcome.error:
                raise outcome.error

    def to_json(self) -> str:
        scenes = [
            {
                "input": each.input,
                "output": str(each.output),
                "outputs": list(map(str, each.outputs)),
                "status": each.status,
                "reason": each.reason,
                "error": each.error and type(each.error).__name__,
                "seconds": round(each.seconds, 3),
            }
            for each in self.outcomes
        ]
        fields = {"format_version": FORMAT_VERSION, **self.counts, "scenes": scenes}
        return json.dumps({**fields, "passed_over": self.passed_over}, indent=2)

    def table(self, failures_only: bool = False) -> str:
        """A line for each output, then for each input that failed, and the totals."""
        shown = [] if failures_only or len(self.outcomes) > _LISTED else self.done + self.skipped
        rows: list[tuple[str, str, str]] = [
            (each.status, path.name, each.reason) for each in shown for path in each.outputs
        ]
        rows += [(each.status, each.input, each.reason) for each in self.failed]
        if rows:
            rows.insert(0, ("status", "file", "why"))
        cells = [[printable(cell) for cell in row] for row in rows]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
        totals = [f"{count} {status}" for status, count in self.counts.items()]
        if self.passed_over:
            totals.append(f"{len(self.passed_over)} passed over as no scene")
        return "\n".join([*lines, ", ".join(totals)])

    def _having(self, status: Status) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.status == status]
