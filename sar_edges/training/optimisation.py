"""The optimiser, its schedule and the running average of the weights."""

import math
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from sar_edges.models.model import EdgeModel
from sar_edges.training.muon import Muon
from sar_edges.training.recipe import Optimiser, Schedule


def rate_factor(schedule: Schedule, progress: float) -> float:
    """The share of the full learning rate at `progress`, which runs from 0 to 1."""
    if schedule.kind == "step":
        factor = 0.1 ** sum(progress >= drop for drop in schedule.drops)
    elif schedule.kind == "polynomial":
        factor = (1 - progress) ** schedule.power
    else:
        factor = (1 + math.cos(math.pi * progress)) / 2
    warmth = min(1.0, max(0.01, progress / schedule.warmup)) if schedule.warmup else 1.0
    return warmth * (schedule.floor + (1 - schedule.floor) * factor)


class Updater:
    """A model with all that its updates remember. `result` is the model to validate and keep."""

    def __init__(self, model: EdgeModel, settings: Optimiser) -> None:
        self.model, self.settings = model, settings
        self.result = deepcopy(model).eval() if settings.ema else model
        self.parameters = [each for each in model.parameters() if each.requires_grad]
        self.optimiser = self._make_optimiser()
        self.rates = [group["lr"] for group in self.optimiser.param_groups]
        self._live, self._averaged = _floats(model), _floats(self.result)

    def _make_optimiser(self) -> torch.optim.Optimizer:
        settings = self.settings
        groups: list[dict[str, Any]] = [
            {"params": [p for p in self.parameters if p.ndim > 1], "weight_decay": settings.decay},
            {"params": [p for p in self.parameters if p.ndim <= 1], "weight_decay": 0.0},
        ]
        if settings.multipliers:
            groups = self.model.network.parameter_groups(settings.rate, settings.decay)
        if settings.kind == "sgd":
            return torch.optim.SGD(groups, settings.rate, settings.momentum)
        kind = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "muon": Muon}[settings.kind]
        return kind(groups, settings.rate, (settings.momentum, settings.beta2), fused=True)

    def update(self, step: int, factor: float) -> None:
        """Apply the gradients at `factor` times the full rate, and clear them."""
        for group, rate in zip(self.optimiser.param_groups, self.rates, strict=True):
            group["lr"] = rate * factor
        if self.settings.clip:
            nn.utils.clip_grad_norm_(self.parameters, self.settings.clip)
        self.optimiser.step()
        self.optimiser.zero_grad()
        if self.settings.ema:
            # A young average is short, or it would remember the random start.
            decay = min(self.settings.ema, step / (step + 9))
            torch._foreach_lerp_(self._averaged, self._live, 1 - decay)

    def state(self) -> dict[str, Tensor]:
        """Every tensor that resuming needs."""
        tensors: dict[str, Tensor] = {}
        for prefix, model in self._models().items():
            tensors |= model.network.state_dict(prefix=prefix)
        for index, parameter in enumerate(self.parameters):
            for key, value in self.optimiser.state.get(parameter, {}).items():
                tensors[f"optimiser.{index}.{key}"] = value
        return tensors

    def restore(self, tensors: dict[str, Tensor]) -> None:
        """Take up what `state` gave."""
        for prefix, model in self._models().items():
            model.network.load_state_dict(under(prefix, tensors))
        for name, value in under("optimiser.", tensors).items():
            index, key = name.split(".")
            parameter = self.parameters[int(index)]
            # Fused updates take a moment's memory layout to be that of its parameter.
            home = parameter.new_empty(()) if key == "step" else torch.empty_like(parameter)
            self.optimiser.state[parameter][key] = home.copy_(value)

    def _models(self) -> dict[str, EdgeModel]:
        return {"model.": self.model} | ({"average.": self.result} if self.settings.ema else {})


def under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """The tensors whose names start with `prefix`, without it."""
    return {name[len(prefix) :]: each for name, each in tensors.items() if name.startswith(prefix)}


def _floats(model: nn.Module) -> list[Tensor]:
    return [each for each in model.state_dict().values() if each.is_floating_point()]
