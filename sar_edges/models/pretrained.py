"""Starting a network from weights that were trained elsewhere."""

import re
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from sar_edges.errors import ModelError
from sar_edges.models.front_ends import Optical
from sar_edges.models.model import EdgeModel
from sar_edges.models.vgg import VggNetwork
from sar_edges.models.vit import Vit, grid_positions

VGG_LAYERS = (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28)  # in torchvision's `features`

# The mean and deviation of the RGB, in 0..1, that each kind of trunk was trained on.
VGG_INPUT = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
VIT_INPUT = ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))
GREY_DEVIATION = 58

TRANSFORMERS_TO_TIMM = {
    r"^vit\.": "",
    r"^embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^embeddings\.position_embeddings": "pos_embed",
    r"^embeddings\.": "",
    r"^encoder\.layer": "blocks",
    r"layernorm_before": "norm1",
    r"layernorm_after": "norm2",
    r"attention\.attention": "attn",
    r"attention\.output\.dense": "attn.proj",
    r"intermediate\.dense": "mlp.fc1",
    r"output\.dense": "mlp.fc2",
}


def load_pretrained(model: EdgeModel, source: str | Path) -> None:
    """Copy a trunk into `model`, from a safetensors file or a Hugging Face name.

    The source is a VGG-16 (timm or torchvision), a ViT (timm or transformers), or one of our own
    weights files, such as msmsfnet's classifier or EDTER's first stage.
    """
    path = _locate(str(source))
    try:
        with safe_open(path, "pt") as file:
            names = [name for name in file.keys() if not name.startswith("pre_logits")]  # noqa: SIM118
            tensors = {name: file.get_tensor(name) for name in names}
    except SafetensorError as error:
        raise ModelError(f"{source} is not a safetensors file; convert it to one") from error
    load: Callable[[EdgeModel, dict[str, Tensor]], None] = _load_own
    if "features.0.weight" in tensors:
        load = _load_vgg
    elif any(name.endswith("cls_token") and "encoder" not in name for name in tensors):
        load = _load_vit
    try:
        with torch.no_grad():
            load(model, tensors)
    except (KeyError, RuntimeError, ValueError) as error:
        spec = model.spec
        raise ModelError(
            f"{source} does not fit {spec.architecture} of width {spec.width:g} "
            f"({str(error).splitlines()[-1].strip()}); choose a network and width that match it"
        ) from error


def _locate(source: str) -> Path:
    path = Path(source)
    if path.is_file():
        return path
    if path.suffix.lower() in (".safetensors", ".pth", ".pt") or source.count("/") != 1:
        raise ModelError(f"{source} is neither a file nor a hub name such as timm/vgg16.tv_in1k")
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(source, "model.safetensors"))
    except Exception as error:  # the hub's errors share no base with those of its HTTP client
        raise ModelError(
            f"cannot fetch model.safetensors of {source} ({type(error).__name__}); "
            "check the name, or download the file and give its path"
        ) from error


def _load_own(model: EdgeModel, tensors: dict[str, Tensor]) -> None:
    if any(tensor.dtype == torch.int8 for tensor in tensors.values()):
        raise ValueError("its weights are packed to 8 bits")
    own = model.network.state_dict()
    trunk = {name: each for name, each in tensors.items() if name.startswith(("trunk.", "coarse."))}
    if not trunk or trunk.keys() - own.keys():
        raise ValueError("it holds no trunk of this kind")
    for name, tensor in trunk.items():
        if tensor.shape == own[name].shape:
            own[name].copy_(tensor)
        elif tensor.ndim == 4 and name.startswith("trunk.") and tensor.shape[1] == 3:
            # An optical first layer: it took grey levels, where radar channels are of order 1.
            _copy(own[name], _spread(tensor * GREY_DEVIATION, model.front_end.channels))
        else:
            _copy(own[name], tensor)


def _load_vgg(model: EdgeModel, tensors: dict[str, Tensor]) -> None:
    network = model.network
    if not isinstance(network, VggNetwork):
        raise ValueError("it is a VGG-16")
    layers = [each for each in network.trunk.modules() if isinstance(each, nn.Conv2d)]
    for number, layer in zip(VGG_LAYERS, layers, strict=True):
        weight, bias = (tensors[f"features.{number}.{kind}"].float() for kind in ("weight", "bias"))
        if not number:
            weight, bias = _first_layer(model, weight, bias, VGG_INPUT)
        _copy(layer.weight, weight)
        _copy(layer.get_parameter("bias"), bias)
    for name, layer in network.named_modules():
        if isinstance(layer, nn.Conv2d) and not name.startswith(("trunk", "fusion")):
            layer.weight.normal_(std=network.head_deviation)


def _load_vit(model: EdgeModel, tensors: dict[str, Tensor]) -> None:
    tensors = _timm_names(tensors)
    size = tensors["cls_token"].shape[-1]
    encoders = [each for each in model.modules() if isinstance(each, Vit) and each.size == size]
    if not encoders:
        raise ValueError(f"it is a ViT with {size} channels")
    own = encoders[-1].state_dict()
    side = round((own["pos_embed"].shape[1] - 1) ** 0.5)
    table = tensors["pos_embed"]
    tensors["pos_embed"] = torch.cat([table[:, :1], grid_positions(table, side, side)], 1)
    weight, bias = "patch_embed.proj.weight", "patch_embed.proj.bias"
    if tensors[weight].shape[-1] == own[weight].shape[-1]:
        tensors[weight], tensors[bias] = _first_layer(
            model, tensors[weight], tensors[bias], VIT_INPUT
        )
    else:  # the local stage's patches are smaller, so their embedding stays fresh
        del own[weight], own[bias]
    for name, tensor in own.items():
        if not name.startswith("tap_norms"):
            _copy(tensor, tensors[name])


def _timm_names(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    renamed = {}
    for name, tensor in tensors.items():
        for pattern, replacement in TRANSFORMERS_TO_TIMM.items():
            name = re.sub(pattern, replacement, name)
        renamed[name] = tensor.float()
    for name in [name for name in renamed if ".query." in name]:
        parts = [renamed.pop(name.replace("query", part)) for part in ("query", "key", "value")]
        renamed[name.replace("query", "qkv")] = torch.cat(parts)
    return renamed


def _first_layer(
    model: EdgeModel, weight: Tensor, bias: Tensor, statistics: tuple[tuple[float, ...], ...]
) -> tuple[Tensor, Tensor]:
    """A layer that took standardised RGB, rewritten for the model's front end."""
    if not isinstance(model.front_end, Optical):
        return _spread(weight, model.front_end.channels), bias
    mean, deviation = 255 * torch.tensor(statistics).view(2, 1, 3, 1, 1)
    weight = weight / deviation
    offset = model.front_end.mean.cpu().flip(1) - mean
    return weight.flip(1), bias + (weight * offset).sum((1, 2, 3))


def _spread(weight: Tensor, channels: int) -> Tensor:
    """Share a layer's response to grey among other input channels."""
    return weight.sum(1, keepdim=True).expand(-1, channels, -1, -1) / channels


def _copy(target: Tensor, source: Tensor) -> None:
    if target.shape != source.shape:
        raise ValueError(f"a tensor of shape {tuple(source.shape)} meets {tuple(target.shape)}")
    target.copy_(source)
