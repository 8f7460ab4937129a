"""Saving and loading models as safetensors."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import torch
from safetensors.torch import load_file, save
from torch import Tensor

from sar_edges.errors import ModelError
from sar_edges.files import atomic_output
from sar_edges.models.metadata import (
    DEFAULT_MODEL,
    SCALE_SUFFIX,
    ModelInfo,
    model_info,
    read_tensors,
)
from sar_edges.models.model import EdgeModel, build_model
from sar_edges.models.thresholds import ThresholdTable

Storage = Literal["float32", "float16", "int8"]


def suppression_radius(model: EdgeModel) -> int:
    """How far suppression looks across a ridge: GR's ridges are broad, a network's are not."""
    return 3 if model.spec.architecture == "gr" else 1


def describe(model: EdgeModel, path: Path) -> ModelInfo:
    """What a weights file would say of a model's shape."""
    return ModelInfo(
        path=path,
        spec=model.spec,
        margin=model.margin,
        alignment=model.alignment,
        tile_independent=model.network.tile_independent,
        suppression_radius=suppression_radius(model),
        parameters=sum(parameter.numel() for parameter in model.parameters()),
    )


def save_model(
    model: EdgeModel,
    path: str | Path,
    *,
    thresholds: ThresholdTable | None = None,
    recipe: dict[str, Any] | None = None,
    scores: dict[str, float] | None = None,
    storage: Storage = "float32",
    overwrite: bool = False,
) -> None:
    """Write a weights file that holds all that is needed to rebuild and run the model."""
    info = replace(
        describe(model, Path(path)), thresholds=thresholds, recipe=recipe or {}, scores=scores or {}
    )
    tensors: dict[str, Tensor] = {}
    for name, tensor in model.network.state_dict().items():
        tensors |= _stored(name, tensor.detach().cpu().contiguous(), storage)
    with atomic_output(path, overwrite=overwrite) as partial:
        partial.write_bytes(save(tensors, info.to_metadata()))


def load_model(
    model: str | Path | ModelInfo = DEFAULT_MODEL, alpha: float | None = None
) -> EdgeModel:
    """A bundled model or a weights file, on the CPU, in float32 and in evaluation mode."""
    info = model if isinstance(model, ModelInfo) else model_info(model, alpha)
    if info.module is not None:
        return info.module
    tensors = {name: torch.from_numpy(array) for name, array in read_tensors(info.path).items()}
    # Compare shapes before allocating: the metadata may claim a far larger network than the file.
    with torch.device("meta"):
        expected = build_model(info.spec).network.state_dict()
    if _shapes(expected) != _shapes(tensors):
        raise ModelError(f"the tensors in {info.path} do not fit its metadata; get a fresh copy")
    loaded = build_model(info.spec)
    loaded.network.load_state_dict(tensors)
    loaded.thresholds = info.thresholds
    return loaded.eval()


def with_metadata(info: ModelInfo) -> bytes:
    """The weights file at `info.path`, with its tensors as stored and `info` as its metadata."""
    return save(load_file(info.path), info.to_metadata())


def _shapes(tensors: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in tensors.items()}


def _stored(name: str, tensor: Tensor, storage: Storage) -> dict[str, Tensor]:
    """Kernels shrink; biases and statistics are few, and stay exact."""
    if tensor.ndim < 2 or storage == "float32":
        return {name: tensor}
    if storage == "float16" or tensor.numel() < 4096:
        return {name: tensor.half()}
    others = tuple(range(1, tensor.ndim))
    scale = tensor.abs().amax(others, keepdim=True).clamp_min(1e-12) / 127
    return {name: (tensor / scale).round().to(torch.int8), name + SCALE_SUFFIX: scale}
