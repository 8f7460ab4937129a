"""A run's folder: its files, its lock, its metrics and its pictures."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock, Timeout
from PIL import Image
from torch import Tensor

from sar_edges.errors import OutputError
from sar_edges.files import atomic_output
from sar_edges.training.batches import Batch

SAMPLES_SHOWN = 6


class RunFolder:
    """Names and writes what a run leaves behind."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.model = self.path / "model.safetensors"
        self.best = self.path / "best.safetensors"
        self.checkpoint = self.path / "checkpoint.safetensors"
        self.metrics = self.path / "metrics.jsonl"
        self.curves = self.path / "curves.png"
        self.samples = self.path / "samples.png"

    def files(self) -> list[Path]:
        """Those of a run's files that exist."""
        names = (self.model, self.checkpoint, self.best, self.metrics, self.curves, self.samples)
        return [path for path in names if path.exists()]

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out, and sweep up what a killed one had half written."""
        if self.path.is_file():
            raise OutputError(f"{self.path} is a file, and a run needs a folder")
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout:
            raise OutputError(f"another run is using {self.path}; choose another folder") from None
        with lock:
            for scratch in self.path.glob(".partial-*"):
                shutil.rmtree(scratch)
            yield

    def log(self, row: dict[str, Any]) -> int:
        """Add a line to the metrics file, and give the file's new length."""
        with self.metrics.open("ab") as file:
            file.write(json.dumps(row).encode() + b"\n")
            return file.tell()

    def rewind_metrics(self, length: int) -> None:
        """Drop the lines that a resumed run is about to write again."""
        with self.metrics.open("ab") as file:
            file.truncate(min(length, file.tell()))

    def read_metrics(self) -> list[dict[str, Any]]:
        """The lines of the metrics file."""
        return [json.loads(line) for line in self.metrics.read_bytes().splitlines()]

    def scores_at_start(self) -> dict[str, float]:
        """The validation scores before the first step, if they were taken."""
        rows = self.read_metrics() if self.metrics.exists() else []
        first = next((row for row in rows if row["step"] == 0), {})
        return {key: value for key, value in first.items() if key.startswith("val_")}

    def draw_curves(self) -> None:
        """Plot the losses, any validation score and the learning rate against the step."""
        from matplotlib.figure import Figure

        rows = self.read_metrics()
        scores = [key for key in ("val_ods", "val_top1") if any(key in row for row in rows)]
        panels = [("loss", "val_loss"), *((key,) for key in scores), ("rate",)]
        figure = Figure((4.5 * len(panels), 3.5), layout="tight")
        for axes, keys in zip(figure.subplots(1, len(panels)), panels, strict=True):
            for key in keys:
                points = np.array([(row["step"], row[key]) for row in rows if key in row])
                if len(points):
                    axes.plot(*points.T, "o-" if key.startswith("val") else "-", label=key)
            axes.set_xlabel("step")
            axes.legend()
        with atomic_output(self.curves, overwrite=True) as partial:
            figure.savefig(partial)

    def draw_samples(self, batch: Batch, strength: Tensor) -> None:
        """Show some inputs, below them their labels (ignored pixels in blue), then predictions."""
        image, labels, strength = (
            each[:SAMPLES_SHOWN].cpu().expand(-1, 3, -1, -1)
            for each in (batch.image, batch.labels, strength)
        )
        image = image / (2.5 * image.mean((1, 2, 3), keepdim=True)).clamp_min(1e-30)
        strength = strength / strength.max().clamp_min(1e-30)  # soft labels make it faint
        labels = labels.where(labels >= 0, torch.tensor([0, 0, 0.5]).view(3, 1, 1))
        sheet = torch.cat(list(torch.cat([image, labels, strength], 2)), 2).permute(1, 2, 0)
        with atomic_output(self.samples, overwrite=True) as partial:
            Image.fromarray((sheet.clamp(0, 1) * 255).byte().numpy()).save(
                partial, compress_level=1
            )
