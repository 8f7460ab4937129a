"""Checkpoints: safetensors files that hold all that a run needs to go on."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from sar_edges.errors import TrainingError
from sar_edges.files import atomic_output

FORMAT_VERSION = 1
METADATA_KEY = "sar_edges_checkpoint"


@dataclass
class RunState:
    """How far a run has come."""

    recipe: dict[str, Any]
    spec: dict[str, Any]
    step: int = 0
    seconds: float = 0.0
    validations: int = 0
    first_loss: float = 0.0
    best_step: int = 0
    best_scores: dict[str, float] | None = None
    metrics_bytes: int = 0  # what the metrics file holds beyond this came after the checkpoint


def write_checkpoint(path: Path, state: RunState, tensors: dict[str, Tensor]) -> None:
    """Replace the checkpoint, so that the old or the new one outlives even a power cut."""
    header = json.dumps({"format_version": FORMAT_VERSION, **asdict(state)})
    stored = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with atomic_output(path, overwrite=True) as partial:
        try:
            save_file(stored, partial, {METADATA_KEY: header})
        except SafetensorError as error:
            raise TrainingError(f"{path} cannot be written: {error}") from error
        with partial.open("rb+") as file:
            os.fsync(file.fileno())


def read_state(path: Path) -> RunState | None:
    """What a checkpoint says of its run, or None for a safetensors file of another kind."""
    try:
        with safe_open(path, "pt") as file:
            header = (file.metadata() or {}).get(METADATA_KEY)
        if header is None:
            return None
        fields = json.loads(header)
        if (version := fields.pop("format_version")) != FORMAT_VERSION:
            raise TrainingError(f"{path} has checkpoint format {version!r}; upgrade sar-edges")
        return RunState(**fields)
    except (SafetensorError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise TrainingError(f"{path} is damaged ({error}); use another copy, or none") from error
