"""The models that come with the package, and those that can be trained."""

from importlib.util import find_spec
from typing import Any

from sar_edges.models.architectures import ARCHITECTURES
from sar_edges.models.metadata import DEFAULT_MODEL, bundled_names, model_info
from sar_edges.models.spec import ModelSpec


def bundled_models() -> list[dict[str, Any]]:
    """Each bundled model's shape, size and scores."""
    return [
        {
            "name": info.name,
            "bundled": True,
            "default": info.name == DEFAULT_MODEL,
            "architecture": info.spec.architecture,
            "front_end": info.spec.front_end,
            "width": info.spec.width,
            "parameters": info.parameters,
            "bytes": info.path.stat().st_size,
            "scores": info.scores,
        }
        for info in map(model_info, bundled_names())
    ]


def trainable_models() -> list[dict[str, Any]]:
    """Each network's optical and GR- form, with its parameters at width 1 if torch is there."""
    specs = {"joint": ModelSpec("joint", "phase-ratio"), "compact": ModelSpec("compact", "ratio")}
    for name in ARCHITECTURES:
        if name not in specs:
            specs |= {name: ModelSpec(name, "optical"), f"gr-{name}": ModelSpec(name, "gr")}
    return [
        {
            "name": name,
            "bundled": False,
            "architecture": spec.architecture,
            "front_end": spec.front_end,
            "parameters": _count_parameters(spec) if find_spec("torch") else None,
        }
        for name, spec in specs.items()
    ]


def _count_parameters(spec: ModelSpec) -> int:
    import torch

    from sar_edges.models.model import build_model

    with torch.device("meta"):
        return sum(each.numel() for each in build_model(spec).parameters())
