"""msmsfnet: the multi-stream and multi-scale fusion net, its BDCN form and its classifier."""

from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sar_edges.models.layers import Fusion, cascades, conv, rectified, scaled, upsample
from sar_edges.models.losses import balanced_cross_entropy, weighted
from sar_edges.models.network import Network

ACROSS, DOWN = (1, 3), (3, 1)


class Block(nn.Module):
    """Four streams that see 5 to 11 pixels, joined in pairs and then all together.

    The block is linear up to its last ReLU, so the last bias can do the work of all the others.
    Without `inner_biases` it trains faster.
    """

    def __init__(self, inputs: int, outputs: int, batch_norm: bool, inner_biases: bool) -> None:
        super().__init__()
        quarter, half = outputs // 4, outputs // 2
        inner = partial(conv, bias=inner_biases)
        self.streams = nn.ModuleList(
            nn.Sequential(
                inner(inputs, quarter, ACROSS),
                *(inner(quarter, quarter, kernel) for kernel in [(size, 1), (1, size), DOWN]),
            )
            for size in (3, 5, 7, 9)
        )
        self.pairs = nn.ModuleList(
            nn.Sequential(inner(half, half, ACROSS), inner(half, half, DOWN)) for _ in range(2)
        )
        self.join = nn.Sequential(
            inner(outputs, outputs, ACROSS), *rectified(conv(outputs, outputs, DOWN), batch_norm)
        )

    def forward(self, features: Tensor) -> Tensor:
        streams = [stream(features) for stream in self.streams]
        pairs = [
            pair(torch.cat(streams[2 * i : 2 * i + 2], 1)) for i, pair in enumerate(self.pairs)
        ]
        return self.join(torch.cat(pairs, 1))


class Trunk(nn.Module):
    """Three stages of three blocks, at full, half and quarter size. Gives each stage's output."""

    def __init__(
        self, channels: int, width: float, batch_norm: bool, inner_biases: bool = True
    ) -> None:
        super().__init__()
        self.widths = [scaled(each, width) for each in (128, 256, 512)]
        self.stages = nn.ModuleList(
            nn.Sequential(
                *(
                    Block(each, outputs, batch_norm, inner_biases)
                    for each in (inputs, outputs, outputs)
                )
            )
            for inputs, outputs in zip([channels, *self.widths], self.widths, strict=False)
        )

    def forward(self, features: Tensor) -> list[Tensor]:
        outputs: list[Tensor] = []
        for stage in self.stages:
            outputs.append(stage(F.max_pool2d(outputs[-1], 3, 2, 1) if outputs else features))
        return outputs


class Msmsfnet(Network):
    """A score from each stage of the trunk, fused by a 3×3 convolution."""

    margin = 160
    alignment = 4
    rate_factors: Mapping[str, float] = {"scores.*": 0.1, "fusion.*": 0.01}
    scores_per_stage = 1

    def __init__(
        self,
        channels: int,
        width: float = 1.0,
        *,
        batch_norm: bool = False,
        inner_biases: bool = True,
        balance: float = 1.1,
    ) -> None:
        super().__init__()
        self.balance = balance
        self.trunk = Trunk(channels, width, batch_norm, inner_biases)
        self.scores = nn.ModuleList(
            conv(each, self.scores_per_stage, 3) for each in self.trunk.widths
        )
        self.fusion = Fusion(3 * self.scores_per_stage, kernel=3)

    def stage_scores(self, features: Tensor) -> list[Tensor]:
        """Each stage's scores at the input's size."""
        stages = enumerate(self.trunk(features))
        return [upsample(self.scores[index](stage), 2**index) for index, stage in stages]

    def forward(self, features: Tensor) -> list[Tensor]:
        return self.fusion(self.stage_scores(features))

    def loss(self, maps: list[Tensor], labels: Tensor) -> Tensor:
        return balanced_cross_entropy(maps, labels, self.balance).sum(1).mean()


class MsmsfnetBdcn(Msmsfnet):
    """msmsfnet with two scores a stage, cascaded in both directions as in BDCN."""

    scores_per_stage = 2

    def forward(self, features: Tensor) -> list[Tensor]:
        return self.fusion(cascades(self.stage_scores(features)))

    def loss(self, maps: list[Tensor], labels: Tensor) -> Tensor:
        return weighted(balanced_cross_entropy(maps, labels, self.balance), [0.5] * 6 + [1.1])


class MsmsfnetClassifier(Network):
    """The trunk under a linear classifier, for pre-training. Its one map is (B, classes)."""

    margin = 0
    alignment = 1
    tile_independent = False

    def __init__(
        self, channels: int, width: float = 1.0, *, batch_norm: bool = False, classes: int = 1000
    ) -> None:
        super().__init__()
        self.trunk = Trunk(channels, width, batch_norm)
        self.classify = nn.Linear(self.trunk.widths[-1], classes)

    def forward(self, features: Tensor) -> list[Tensor]:
        return [self.classify(F.max_pool2d(self.trunk(features)[-1], 3, 2, 1).mean((2, 3)))]

    def loss(self, maps: list[Tensor], labels: Tensor) -> Tensor:
        """Cross-entropy against class numbers of shape (B,)."""
        return F.cross_entropy(maps[-1].float(), labels)
