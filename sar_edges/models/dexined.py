"""DexiNed: the dense extreme inception network."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sar_edges.models.layers import Fusion, conv, rectified, scaled, transposed
from sar_edges.models.losses import balanced_cross_entropy, weighted
from sar_edges.models.network import Network


def _normalised(layer: nn.Conv2d) -> nn.Sequential:
    return nn.Sequential(layer, nn.BatchNorm2d(layer.out_channels))


def _shortcut(inputs: int, outputs: int) -> nn.Sequential:
    return _normalised(conv(inputs, outputs, 1))


def _halve(features: Tensor) -> Tensor:
    """A shortcut's stride. In a narrow 1×1 convolution, oneDNN's gradient would crash on it."""
    return features[..., ::2, ::2]


def _pool(features: Tensor) -> Tensor:
    return F.max_pool2d(features, 3, 2, 1)


def _side(inputs: int, doublings: int, inner: int, batch_norm: bool) -> nn.Sequential:
    steps: list[nn.Module] = []
    for outputs in [inner] * (doublings - 1) + [1]:
        doubling = transposed(outputs, outputs, 2**doublings, 2, bias=True)
        if batch_norm:
            _start_as_repetition(doubling)
        steps += [rectified(conv(inputs, outputs, 1), batch_norm), doubling]
        inputs = outputs
    return nn.Sequential(*steps)


@torch.no_grad()
def _start_as_repetition(doubling: nn.ConvTranspose2d) -> None:
    """Random kernels take thousands of steps to lose their chequerboard."""
    centre = slice(doubling.kernel_size[0] // 2 - 1, doubling.kernel_size[0] // 2 + 1)
    doubling.weight.zero_()[..., centre, centre] = torch.eye(doubling.in_channels)[..., None, None]
    # What it doubles is never negative, so only the bias can say "no edge".
    doubling.get_parameter("bias").fill_(-2)


class Dense(nn.Module):
    """Layers whose outputs are each averaged with one shortcut."""

    def __init__(self, depth: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Sequential(
                nn.ReLU(),
                rectified(conv(each, outputs, 3, padding=2), batch_norm=True),
                _normalised(conv(outputs, outputs, 3, padding=0)),
            )
            for each in [inputs] + [outputs] * (depth - 1)
        )

    def forward(self, features: Tensor, shortcut: Tensor) -> Tensor:
        for layer in self.layers:
            features = (layer(features) + shortcut) / 2
        return features


class DexiNed(Network):
    """Six blocks with learned upsampling.

    Its trunk always has batch norms; `batch_norm` readies the upsampling for short, fast training:
    it adds batch norms there too, and starts each doubling as a repetition of pixels.
    """

    margin = 400
    alignment = 16
    caffe_biases = False

    def __init__(
        self, channels: int, width: float = 1.0, *, batch_norm: bool = False, balance: float = 1.1
    ) -> None:
        super().__init__()
        self.balance = balance
        c32, c64, c128, c256, c512 = (scaled(each, width) for each in (32, 64, 128, 256, 512))
        self.block1 = nn.Sequential(
            rectified(conv(channels, c32, 3, stride=2), True), rectified(conv(c32, c64, 3), True)
        )
        self.block2 = nn.Sequential(
            rectified(conv(c64, c128, 3), True), _normalised(conv(c128, c128, 3))
        )
        self.block3, self.into3 = Dense(2, c128, c256), _shortcut(c128, c256)
        self.block4, self.into4 = Dense(3, c256, c512), _shortcut(c256, c512)
        self.block5, self.into5 = Dense(3, c512, c512), _shortcut(c512, c512)
        self.block6, self.into6 = Dense(3, c512, c256), _shortcut(c512, c256)
        self.past2, self.past3 = _shortcut(c64, c128), _shortcut(c128, c256)
        self.past4, self.past5 = _shortcut(c256, c512), _shortcut(c512, c512)
        self.from2_to4 = _shortcut(c128, c256)
        self.sides = nn.ModuleList(
            _side(inputs, doublings, max(8, scaled(16, width)), batch_norm)
            for inputs, doublings in [
                (c64, 1),
                (c128, 1),
                (c256, 2),
                (c512, 3),
                (c512, 4),
                (c256, 4),
            ]
        )
        self.fusion = Fusion(6)

    def forward(self, features: Tensor) -> list[Tensor]:
        block1 = self.block1(features)
        block2 = self.block2(block1)
        down2 = _pool(block2)
        sum2 = down2 + self.past2(_halve(block1))
        block3 = self.block3(sum2, self.into3(down2))
        down3 = _pool(block3)
        sum3 = down3 + self.past3(_halve(sum2))
        block4 = self.block4(sum3, self.into4(down3 + self.from2_to4(_halve(down2))))
        down4 = _pool(block4)
        sum4 = down4 + self.past4(_halve(sum3))
        block5 = self.block5(sum4, self.into5(down4))
        block6 = self.block6(block5 + self.past5(sum4), self.into6(block5))
        blocks = [block1, block2, block3, block4, block5, block6]
        return self.fusion([side(block) for side, block in zip(self.sides, blocks, strict=True)])

    def loss(self, maps: list[Tensor], labels: Tensor) -> Tensor:
        losses = balanced_cross_entropy(maps, labels, self.balance, pooled=True)
        return weighted(losses, [0.7, 0.7, 1.1, 1.1, 0.3, 0.3, 1.3]) / labels[0].numel()
