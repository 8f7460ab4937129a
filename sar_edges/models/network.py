"""What every edge network offers."""

from collections.abc import Mapping
from copy import deepcopy
from fnmatch import fnmatchcase
from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval


class Network(nn.Module):
    """Maps a front end's channels to edge logits.

    Subclasses are built as `Class(channels, width, **options)`, and take any size that is a
    multiple of `alignment`.
    """

    margin: int  # pixels of context that a tile needs on each side
    alignment: int  # tile origins and sizes are multiples of this
    tile_independent = True  # False where pooling, normalisation or attention is global
    crop: int | None = None  # the side of a tile, margins included, where one size suits it best

    # The paper's multiples of the learning rate, by the first pattern that a parameter's name fits.
    rate_factors: Mapping[str, float] = {}
    caffe_biases = True  # the paper gives biases twice the rate and no decay

    def forward(self, features: Tensor) -> list[Tensor]:
        """Logits of shape (B, 1, H, W): the side outputs, then the fused map."""
        raise NotImplementedError

    def loss(self, maps: list[Tensor], labels: Tensor) -> Tensor:
        """The network's own loss per image. Labels lie in 0..1, and are negative where ignored."""
        raise NotImplementedError

    def parameter_groups(self, rate: float, decay: float) -> list[dict[str, Any]]:
        """Optimiser groups with the rates that the network's paper uses for fine-tuning."""
        groups: dict[tuple[float, float], list[nn.Parameter]] = {}
        for name, parameter in self.named_parameters():
            if parameter.requires_grad:
                fitting = (f for key, f in self.rate_factors.items() if fnmatchcase(name, key))
                own_rate = rate * next(fitting, 1.0)
                doubled = self.caffe_biases and name.endswith("bias")
                key = (2 * own_rate, 0.0) if doubled else (own_rate, decay)
                groups.setdefault(key, []).append(parameter)
        return [
            {"params": group, "lr": lr, "weight_decay": wd} for (lr, wd), group in groups.items()
        ]

    def for_inference(self) -> Self:
        """A frozen, channels-last copy that gives the same fused map in less time."""
        network = deepcopy(self).eval()
        for module in list(network.modules()):
            if isinstance(module, nn.Sequential):
                _fold_batch_norms(module)
        network.simplify()
        for parameter in network.parameters():
            if parameter.ndim == 4:
                parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
        return network.requires_grad_(False)

    def simplify(self) -> None:
        """Rewrite layers in place for `for_inference`, once the batch norms are folded."""


def _fold_batch_norms(layers: nn.Sequential) -> None:
    for index, (layer, norm) in enumerate(pairwise(list(layers))):
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d) and isinstance(norm, nn.BatchNorm2d):
            layers[index] = fuse_conv_bn_eval(layer, norm, transpose=layer.transposed)
            layers[index + 1] = nn.Identity()
