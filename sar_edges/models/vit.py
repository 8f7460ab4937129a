"""The vision transformer that EDTER encodes with. Parameters are named as in timm."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

HEADS = 16


def _linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=0.02)
    nn.init.zeros_(layer.bias)
    return layer


class Block(nn.Module):
    """Attention and a perceptron, each after a layer norm and beside a shortcut."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(size, 1e-6), nn.LayerNorm(size, 1e-6)
        self.attn = nn.ModuleDict({"qkv": _linear(size, 3 * size), "proj": _linear(size, size)})
        self.mlp = nn.ModuleDict({"fc1": _linear(size, 4 * size), "fc2": _linear(4 * size, size)})

    def forward(self, tokens: Tensor) -> Tensor:
        heads = self.attn["qkv"](self.norm1(tokens)).unflatten(2, (3, HEADS, -1))
        attended = F.scaled_dot_product_attention(*heads.permute(2, 0, 3, 1, 4).unbind())
        tokens = tokens + self.attn["proj"](attended.transpose(1, 2).flatten(2))
        return tokens + self.mlp["fc2"](F.gelu(self.mlp["fc1"](self.norm2(tokens))))


class Vit(nn.Module):
    """Gives a map after each quarter of its blocks. Positions are stretched to fit the input."""

    def __init__(self, channels: int, size: int, depth: int, patch: int, grid: int) -> None:
        super().__init__()
        self.size = size
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv2d(channels, size, patch, patch)})
        self.cls_token = nn.Parameter(torch.zeros(1, 1, size))
        self.pos_embed = nn.Parameter(0.02 * torch.randn(1, 1 + grid**2, size))
        self.blocks = nn.ModuleList(Block(size) for _ in range(depth))
        self.tap_norms = nn.ModuleList(nn.LayerNorm(size, 1e-6) for _ in range(4))

    def forward(self, features: Tensor) -> list[Tensor]:
        patches = self.patch_embed["proj"](features)
        rows, columns = patches.shape[2:]
        # EDTER keeps the class token but drops it before the first block. Dropping it here leaves
        # it in the graph, as distributed training requires of every parameter.
        table = torch.cat([self.cls_token, self.pos_embed[:, 1:]], 1)
        tokens = patches.flatten(2).transpose(1, 2) + grid_positions(table, rows, columns)
        taps, spacing = [], len(self.blocks) // 4
        for quarter, norm in enumerate(self.tap_norms):
            for index in range(quarter * spacing, (quarter + 1) * spacing):
                tokens = self.blocks[index](tokens)
            taps.append(norm(tokens).unflatten(1, (rows, columns)).permute(0, 3, 1, 2))
        return taps


def grid_positions(table: Tensor, rows: int, columns: int) -> Tensor:
    """A square table of positions, less the class token's, stretched to another grid."""
    side = math.isqrt(int(table.shape[1]) - 1)
    square = table[:, 1:].transpose(1, 2).unflatten(2, (side, side))
    return F.interpolate(square, (rows, columns), mode="bilinear").flatten(2).transpose(1, 2)
