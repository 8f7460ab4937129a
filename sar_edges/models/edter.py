"""EDTER: edge detection with a global and a local transformer."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Self

import torch
from torch import Tensor, nn

from sar_edges.errors import ModelError
from sar_edges.models.layers import check_choice, conv, rectified, scaled, transposed
from sar_edges.models.losses import balanced_cross_entropy, weighted
from sar_edges.models.network import Network
from sar_edges.models.vit import HEADS, Vit

PATHS = 8


def _plain(inputs: int, outputs: int, kernel: int) -> nn.Sequential:
    return rectified(conv(inputs, outputs, kernel, bias=False), batch_norm=True)


class Stage(nn.Module):
    """An encoder and its BiMLA decoder. The local stage encodes the four quadrants apart."""

    def __init__(self, channels: int, width: float, grid: int, local: bool) -> None:
        super().__init__()
        size, depth, patch, kernel = (768, 12, 8, 1) if local else (1024, 24, 16, 3)
        size, wide, narrow = scaled(size, width, HEADS), scaled(256, width), scaled(128, width)
        self.local = local
        self.encoder = Vit(channels, size, depth, patch, grid)
        self.taps = nn.ModuleList(_plain(size, wide, 1) for _ in range(4))
        self.paths = nn.ModuleList(_plain(wide, wide, kernel) for _ in range(PATHS))
        self.upsamplers = nn.ModuleList(
            nn.Sequential(
                rectified(transposed(wide, narrow, 4, 2, bias=False), True),
                rectified(transposed(narrow, narrow, patch, patch // 2, bias=False), True),
            )
            for _ in range(PATHS)
        )
        self.head = nn.Sequential(
            rectified(conv(PATHS * narrow, narrow, 3), True),
            *(rectified(conv(narrow, narrow, each), True) for each in (3, 3, 1)),
        )
        self.score = conv(narrow, 1, 1)
        self.sides = nn.ModuleList(
            nn.Sequential(
                transposed(wide, wide, 4, 2, bias=False),
                transposed(wide, 1, patch, patch // 2, bias=False),
            )
            for _ in range(PATHS)
        )

    def forward(self, features: Tensor, scored: bool = True) -> tuple[Tensor, list[Tensor]]:
        """The stage's feature and, if `scored`, its side maps followed by its edge map."""
        encoded = self.encoder(_split_quadrants(features) if self.local else features)
        taps = [tap(each) for tap, each in zip(self.taps, encoded, strict=True)]
        sums = [*reversed(list(accumulate(reversed(taps)))), *accumulate(taps)]
        paths = [path(each) for path, each in zip(self.paths, sums, strict=True)]
        if self.local:
            paths = [_join_quadrants(each) for each in paths]
        feature = self.head(
            torch.cat([self.upsamplers[i](each) for i, each in enumerate(paths)], 1)
        )
        if not scored:
            return feature, []
        return feature, [
            *(side(paths[i]) for i, side in enumerate(self.sides)),
            self.score(feature),
        ]


class FeatureFusion(nn.Module):
    """Scales and shifts the local feature by the global one, and scores the result."""

    def __init__(self, width: float) -> None:
        super().__init__()
        size, half = scaled(128, width), scaled(64, width)
        self.scale, self.shift = (
            nn.Sequential(rectified(conv(size, size, 1)), conv(size, size, 1)) for _ in range(2)
        )
        self.head = nn.Sequential(_plain(size, size, 3), _plain(size, half, 3), conv(half, 1, 1))

    def forward(self, coarse: Tensor, fine: Tensor) -> Tensor:
        return self.head(fine * (1 + self.scale(coarse)) + self.shift(coarse))


class Edter(Network):
    """`stage=1` is the global stage alone; `stage=2` adds the local one and freezes the first.

    With `stage=0` both learn at once. `crop` is the side of the training crops. The decoders
    always have batch norms, so `batch_norm` changes nothing.
    """

    margin = 32
    alignment = 16
    tile_independent = False
    caffe_biases = False
    rate_factors: Mapping[str, float] = {"*.encoder.*": 1, "*.taps.*": 1, "*.paths.*": 1, "*": 10}

    def __init__(
        self,
        channels: int,
        width: float = 1.0,
        *,
        batch_norm: bool = False,
        balance: float = 1.0,
        stage: int = 0,
        crop: int = 320,
    ) -> None:
        check_choice("stage", stage, (0, 1, 2))
        if crop not in range(96, 1025, self.alignment):
            raise ModelError(f"crop is {crop!r}; choose a multiple of 16 from 96 to 1024")
        super().__init__()
        self.balance, self.stage, self.crop = balance, stage, crop
        self.coarse = Stage(channels, width, crop // 16, local=False).requires_grad_(stage != 2)
        if stage != 1:
            self.fine = Stage(channels, width, crop // 16, local=True)
            self.fusion = FeatureFusion(width)
        self.fused_only = False
        self.train()

    def train(self, mode: bool = True) -> Self:
        """As for any module, but a frozen stage keeps its batch statistics too."""
        super().train(mode)
        self.coarse.train(mode and self.stage != 2)
        return self

    def forward(self, features: Tensor) -> list[Tensor]:
        if self.stage == 1:
            return self.coarse(features)[1]
        coarse, coarse_maps = self.coarse(features, self.stage == 0 and not self.fused_only)
        fine, fine_maps = self.fine(features, not self.fused_only)
        return [*coarse_maps, *fine_maps, self.fusion(coarse, fine)]

    def loss(self, maps: list[Tensor], labels: Tensor) -> Tensor:
        stages, fused = divmod(len(maps), PATHS + 1)
        weights = ([0.4] * PATHS + [1.0]) * stages + [1.0] * fused
        return weighted(balanced_cross_entropy(maps, labels, self.balance), weights)

    def simplify(self) -> None:
        self.fused_only = True


def _split_quadrants(maps: Tensor) -> Tensor:
    batch, channels, rows, columns = maps.shape
    quadrants = maps.reshape(batch, channels, 2, rows // 2, 2, columns // 2)
    return quadrants.permute(0, 2, 4, 1, 3, 5).flatten(0, 2)


def _join_quadrants(maps: Tensor) -> Tensor:
    quadrants = maps.unflatten(0, (-1, 2, 2)).permute(0, 1, 4, 2, 5, 3)
    return quadrants.flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)
