"""Parts that several networks share."""

from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sar_edges.errors import ModelError


def check_choice(option: str, value: object, choices: tuple[object, ...]) -> None:
    """Refuse an option of a network that is none of its choices."""
    if value not in choices:
        raise ModelError(f"{option} is {value!r}; choose from {', '.join(map(str, choices))}")


def scaled(channels: int, width: float, multiple: int = 4) -> int:
    """A channel count under a width factor."""
    return max(1, round(channels * width / multiple)) * multiple


def conv(
    inputs: int, outputs: int, kernel: int | tuple[int, int], dilation: int = 1, **options: Any
) -> nn.Conv2d:
    """A convolution with Xavier weights and zero bias, which by default keeps the size."""
    rows, columns = (kernel, kernel) if isinstance(kernel, int) else kernel
    options.setdefault("padding", (rows // 2 * dilation, columns // 2 * dilation))
    layer = nn.Conv2d(inputs, outputs, kernel, dilation=dilation, **options)
    initialise(layer)
    return layer


def transposed(
    inputs: int, outputs: int, kernel: int, stride: int, bias: bool
) -> nn.ConvTranspose2d:
    """A learned upsampling to exactly `stride` times the size."""
    layer = nn.ConvTranspose2d(inputs, outputs, kernel, stride, (kernel - stride) // 2, bias=bias)
    initialise(layer)
    return layer


def initialise(layer: nn.Conv2d | nn.ConvTranspose2d) -> None:
    """Give a layer Xavier weights and zero bias."""
    nn.init.xavier_uniform_(layer.weight)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)


def rectified(layer: nn.Conv2d | nn.ConvTranspose2d, batch_norm: bool = False) -> nn.Sequential:
    """The layer, a batch norm if wanted, and a ReLU."""
    norm = [nn.BatchNorm2d(layer.out_channels)] if batch_norm else []
    return nn.Sequential(layer, *norm, nn.ReLU(inplace=True))


def upsample(maps: Tensor, factor: int) -> Tensor:
    """The papers' fixed bilinear upsampling, but with borders that do not fade to zero."""
    return maps if factor == 1 else F.interpolate(maps, scale_factor=factor, mode="bilinear")


class Fusion(nn.Module):
    """Appends a learned mix of the side maps to them. It starts as their weighted sum."""

    def __init__(self, sides: int, kernel: int = 1, weight: float | None = None) -> None:
        super().__init__()
        self.mix = conv(sides, 1, kernel)
        with torch.no_grad():
            self.mix.weight.zero_()[..., kernel // 2, kernel // 2] = weight or 1 / sides

    def forward(self, sides: list[Tensor]) -> list[Tensor]:
        return [*sides, self.mix(torch.cat(sides, 1))]


def cascades(scores: list[Tensor]) -> list[Tensor]:
    """BDCN's side maps from two scores a stage: summed shallow to deep, then deep to shallow."""

    def cascade(maps: list[Tensor]) -> list[Tensor]:
        before = accumulate(each.detach() for each in maps[:-1])
        return [maps[0], *(each + total for each, total in zip(maps[1:], before, strict=True))]

    rising = cascade([score[:, :1] for score in scores])
    falling = cascade([score[:, 1:] for score in reversed(scores)])
    return rising + falling[::-1]


class AtrousPyramid(nn.Module):
    """The input plus a rectified 3×3 convolution of it at each dilation."""

    def __init__(self, channels: int, dilations: tuple[int, ...]) -> None:
        super().__init__()
        self.levels = nn.ModuleList(rectified(conv(channels, channels, 3, d)) for d in dilations)

    def forward(self, features: Tensor) -> Tensor:
        return sum((level(features) for level in self.levels), features)
