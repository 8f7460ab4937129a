"""CATS: RCF with context-aware fusion and the tracing loss."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from sar_edges.models.layers import conv, scaled
from sar_edges.models.losses import tracing, weighted
from sar_edges.models.rcf import Rcf


class _GroupNorm(nn.GroupNorm):
    def forward(self, features: Tensor) -> Tensor:
        # On few channels, the channels-last gradient takes five times as long.
        return super().forward(features.contiguous() if self.training else features)


class ContextFusion(nn.Module):
    """Appends a mean of the side maps, whose weights it chooses at each pixel."""

    def __init__(self, sides: int, inner: int) -> None:
        super().__init__()
        self.weigh = nn.Sequential(
            conv(sides, inner, 3), _GroupNorm(4, inner), nn.ReLU(),
            conv(inner, inner, 3), _GroupNorm(4, inner), nn.ReLU(),
            conv(inner, sides, 3), nn.Softmax(1),
        )  # fmt: skip

    def forward(self, sides: list[Tensor]) -> list[Tensor]:
        logits = torch.cat(sides, 1)
        return [*sides, (self.weigh(logits) * logits).sum(1, keepdim=True)]


class Cats(Rcf):
    """Its group norms look at the whole tile."""

    tile_independent = False
    rate_factors: Mapping[str, float] = {
        **Rcf.rate_factors,
        "trunk.stages.[0-3].*": 0.01,
        "trunk.stages.4.*": 1,
        "fusion.*": 1,
    }

    def make_fusion(self, width: float) -> nn.Module:
        return ContextFusion(5, scaled(64, width))

    def loss(self, maps: list[Tensor], labels: Tensor) -> Tensor:
        boundary, texture = tracing(maps, labels)
        return (
            super().loss(maps, labels)
            + weighted(boundary, [2, 2, 2, 1, 1, 4])
            + weighted(texture, [0.1, 0.1, 0.1, 0.05, 0.05, 0.02])
        )
