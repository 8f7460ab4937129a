"""The default network: any number of channels, and their phase, to one map of edges.

A light encoder runs on each channel. Its features are averaged over the channels, with weights that
it gives them itself, and the rest of the network runs once. Inputs lie within ±INPUT_RANGE and
activations within 0..ACTIVATION_RANGE, so 8-bit arithmetic needs no sample of data.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from sar_edges.models.layers import scaled
from sar_edges.models.network import Network
from sar_edges.models.spec import ACTIVATION_RANGE

STRIDE = 4  # of the finest level, from which the head draws blocks of pixels
ENCODER_WIDTHS = (32, 48, 96)
JOINT_WIDTHS = (32, 64, 128)
LEVELS = len(JOINT_WIDTHS)


def _conv(inputs: int, outputs: int, kernel: int, stride: int = 1, gain: float = 1) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2)
    nn.init.normal_(layer.weight, std=gain * (2 / inputs) ** 0.5 / kernel)
    nn.init.zeros_(layer.get_parameter("bias"))
    return layer


def _rectified(features: Tensor) -> Tensor:
    return functional.hardtanh(features, 0.0, ACTIVATION_RANGE)


class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.branch = _conv(channels, channels, 3, gain=0.3)

    def forward(self, features: Tensor) -> Tensor:
        return _rectified(self.branch(features) + features)


def _residuals(channels: int, count: int) -> nn.Sequential:
    return nn.Sequential(*(Residual(channels) for _ in range(count)))


class Joint(Network):
    """A U-Net at 1/4, 1/8 and 1/16 of the size, fed at each level by an encoder's features."""

    margin = 100
    alignment = STRIDE * 2 ** (LEVELS - 1)

    def __init__(self, channels: int, width: float = 1.0) -> None:
        super().__init__()
        stem = scaled(16, width)
        own, joint = ([scaled(n, width) for n in each] for each in (ENCODER_WIDTHS, JOINT_WIDTHS))
        self.stem = _conv(channels, stem, 4, stride=2, gain=0.7)
        self.shrink = nn.ModuleList(map(_conv, [stem, *own], own, [3] * LEVELS, [2] * LEVELS))
        self.encoder = nn.ModuleList(map(_residuals, own, (1, 1, 0)))
        self.brightness = _conv(1, own[-1], 3, gain=0.3)
        self.trust = nn.ModuleList(_conv(each, 1, 1, gain=0.1) for each in own)

        self.feed = nn.ModuleList(map(_conv, own, joint, (3, 1, 1), [1] * LEVELS, (1, 0.7, 0.7)))
        self.evidence = nn.ParameterList(torch.zeros(each) for each in joint)
        self.down = nn.ModuleList(_conv(a, b, 3, 2, 0.7) for a, b in zip(joint, joint[1:]))  # noqa: B905, RUF007
        self.trunk = nn.ModuleList(map(_residuals, joint, (0, 1, 2)))
        self.narrow = nn.ModuleList(_conv(b, a, 1, gain=0.5) for a, b in zip(joint, joint[1:]))  # noqa: B905, RUF007
        self.up = nn.ModuleList(_residuals(each, 2) for each in joint[:-1])
        self.head = _conv(joint[0], STRIDE**2, 3, gain=0.05)
        nn.init.constant_(self.head.get_parameter("bias"), -4)  # edges are rare

    def forward(self, ratios: Tensor, brightness: Tensor) -> list[Tensor]:  # type: ignore[override]
        """The logits of one channel, for which the averaging falls away."""
        return [self._decode(self._encode(ratios, brightness), ())]

    def terms(self, ratios: Tensor, brightness: Tensor, known: Tensor) -> list[Tensor]:
        """One channel's part of the sums over channels: weighted features, weights and squares.

        `known` is the valid share of each block of STRIDE pixels.
        """
        terms = []
        for level, features in enumerate(self._encode(ratios, brightness)):
            known = functional.avg_pool2d(known, 2) if level else known
            weight = (self.trust[level](features).float().sigmoid() + 0.01) * (known + 1e-4)
            terms += [features * weight, weight, weight * weight]
        return terms

    def from_sums(self, sums: Sequence[Tensor]) -> Tensor:
        """The logits, from the channels' `terms` added up."""
        means = [total / weight for total, weight in zip(sums[::3], sums[1::3], strict=True)]
        # 0 for one channel, and nearer 1 the more that averaging has lowered the noise.
        gains = [1 - squares.sqrt() / w for w, squares in zip(sums[1::3], sums[2::3], strict=True)]
        return self._decode([_rectified(mean) for mean in means], gains)

    def _encode(self, ratios: Tensor, brightness: Tensor) -> list[Tensor]:
        levels, features = [], _rectified(self.stem(ratios))
        for level in range(LEVELS):
            features = self.shrink[level](features)
            if level == LEVELS - 1:
                features = features + self.brightness(brightness)
            features = self.encoder[level](_rectified(features))
            levels.append(features)
        return levels

    def _decode(self, levels: Sequence[Tensor], gains: Sequence[Tensor]) -> Tensor:
        skips: list[Tensor] = []
        for level, fed in enumerate(levels):
            features = self.feed[level](fed)
            if level:
                features = features + self.down[level - 1](skips[-1])
            if gains:
                shift = gains[level].permute(0, 2, 3, 1) * self.evidence[level]
                features = features + shift.permute(0, 3, 1, 2).to(features.dtype)
            skips.append(self.trunk[level](_rectified(features)))
        features = skips[-1]
        for level in reversed(range(LEVELS - 1)):
            coarse = functional.interpolate(self.narrow[level](features), scale_factor=2.0)
            features = self.up[level](_rectified(skips[level] + coarse))
        return functional.pixel_shuffle(self.head(features), STRIDE)

    def loss(self, maps: list[Tensor], labels: Tensor) -> Tensor:
        """Plain cross-entropy, so that the strength estimates the soft label."""
        return functional.binary_cross_entropy_with_logits(
            maps[-1].float(), labels.clamp_min(0), weight=(labels >= 0).float()
        )
