"""The model that a run starts from: fresh, on a pre-trained trunk, or from a weights file."""

import pkgutil
from dataclasses import replace
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from sar_edges.errors import ModelError
from sar_edges.models.architectures import CLASSIFIERS
from sar_edges.models.front_ends import LocalRatio, Optical
from sar_edges.models.metadata import model_info, model_path
from sar_edges.models.model import EdgeModel, build_model
from sar_edges.models.pretrained import load_pretrained
from sar_edges.models.spec import ModelSpec
from sar_edges.models.weights import load_model
from sar_edges.training.checkpoints import read_state
from sar_edges.training.classes import class_names
from sar_edges.training.optimisation import under
from sar_edges.training.recipe import Recipe


def fresh_model(spec: ModelSpec) -> EdgeModel:
    """An edge model or a classifier, with random weights."""
    if spec.architecture == "gr":
        raise ModelError("gr has no weights to train; choose a network")
    if spec.architecture not in CLASSIFIERS:
        return build_model(spec)
    network_class = pkgutil.resolve_name(CLASSIFIERS[spec.architecture])
    try:
        network = network_class(Optical.channels, spec.width, **spec.options)
    except (TypeError, ValueError) as error:
        raise ModelError(f"wrong options for {spec.architecture}: {error}") from error
    return EdgeModel(spec, Optical(), network)


def starting_model(recipe: Recipe) -> EdgeModel:
    """The recipe's model. `model.weights` fills every layer that the two networks share."""
    settings, spec = recipe.model, recipe.model.spec
    tensors: dict[str, Tensor] = {}
    if settings.weights:
        stored_spec, tensors = _read_weights(settings.weights)
        spec = spec if settings.architecture else stored_spec
        if (stored_spec.front_end, spec.front_end) == ("ratio", "wide-ratio"):
            tensors = {name: _with_idle_channel(each) for name, each in tensors.items()}
    if spec.architecture in CLASSIFIERS:
        classes = len(class_names(recipe.data.sources[0]))
        spec = replace(spec, options=spec.options | {"classes": classes})
    torch.manual_seed(recipe.seed)
    model = fresh_model(spec)
    for source in settings.pretrained:
        load_pretrained(model, model_path(source) if Path(source).is_dir() else source)
    if settings.weights:
        _adopt(model, tensors, settings.weights)
    return model


def _read_weights(name: str) -> tuple[ModelSpec, dict[str, Tensor]]:
    path = model_path(name)
    if state := read_state(path):
        return ModelSpec(**state.spec), under("model.", load_file(path))
    spec = model_info(path).spec
    if spec.architecture in CLASSIFIERS:
        return spec, load_file(path)
    return spec, load_model(path).network.state_dict()


def _with_idle_channel(tensor: Tensor) -> Tensor:
    """A first layer's kernel with one more input, which it ignores until trained."""
    is_first = tensor.ndim == 4 and tensor.shape[1] == LocalRatio.channels
    return torch.cat([tensor, torch.zeros_like(tensor[:, :1])], 1) if is_first else tensor


def _adopt(model: EdgeModel, tensors: dict[str, Tensor], origin: str) -> None:
    own = model.network.state_dict()
    shared = [name for name in own if name in tensors]
    fitting = {name: tensors[name] for name in shared if tensors[name].shape == own[name].shape}
    # Another front end or head changes a few small layers; another width changes nearly all.
    kept, offered = (sum(map(torch.numel, each.values())) for each in (fitting, tensors))
    # Layers that were trained under a batch norm are useless without it.
    if 2 * kept <= offered or any("running_mean" in name for name in tensors.keys() - fitting):
        raise ModelError(
            f"{origin} does not fit this {model.spec.architecture}; give the recipe the "
            "same width and options, or leave model.architecture out"
        )
    model.network.load_state_dict(fitting, strict=False)
