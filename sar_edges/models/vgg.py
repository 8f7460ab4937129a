"""The VGG-16 trunk, and what the networks built on it share."""

from collections.abc import Mapping

from torch import Tensor, nn
from torch.nn import functional as F

from sar_edges.models.layers import conv, rectified, scaled, upsample
from sar_edges.models.losses import balanced_cross_entropy
from sar_edges.models.network import Network

DEPTHS = (2, 2, 3, 3, 3)


class Vgg16(nn.Module):
    """Gives every layer's output, stage by stage. When dilated, stage 5 stays at 1/8 size."""

    def __init__(self, channels: int, width: float, batch_norm: bool, dilated: bool) -> None:
        super().__init__()
        self.dilated = dilated
        self.widths = [scaled(each, width) for each in (64, 128, 256, 512, 512)]
        self.stages = nn.ModuleList()
        for index, (depth, outputs) in enumerate(zip(DEPTHS, self.widths, strict=True)):
            dilation = 2 if self._is_dilated(index) else 1
            inputs = [channels] + [outputs] * (depth - 1)
            layers = [rectified(conv(each, outputs, 3, dilation), batch_norm) for each in inputs]
            self.stages.append(nn.Sequential(*layers))
            channels = outputs

    def forward(self, features: Tensor) -> list[list[Tensor]]:
        stages: list[list[Tensor]] = []
        for index, stage in enumerate(self.stages):
            if index:
                features = F.max_pool2d(features, 2, stride=1 if self._is_dilated(index) else 2)
            stages.append([features := layer(features) for layer in stage.children()])
        return stages

    def to_input_size(self, maps: Tensor, stage: int) -> Tensor:
        """Upsample maps that have the size of a stage, counted from 0."""
        if self._is_dilated(stage):
            # The pool of stride 1 dropped a row and a column, and moved the grid by half a cell.
            return upsample(F.pad(maps, (1, 1, 1, 1), mode="replicate"), 8)[..., 4:-4, 4:-4]
        return upsample(maps, 2**stage)

    def _is_dilated(self, stage: int) -> bool:
        return self.dilated and stage == 4


class VggNetwork(Network):
    """A network on VGG-16, by default with the balanced loss on every map."""

    alignment = 16
    rate_factors: Mapping[str, float] = {
        "trunk.stages.4.*": 100,
        "reducers.*": 0.1,
        "scores.*": 0.01,
        "fusion.*": 0.001,
    }
    head_deviation = 0.01  # of the new weights over a pre-trained trunk

    def __init__(self, trunk: Vgg16, balance: float) -> None:
        super().__init__()
        self.trunk = trunk
        self.balance = balance

    def loss(self, maps: list[Tensor], labels: Tensor) -> Tensor:
        return balanced_cross_entropy(maps, labels, self.balance).sum(1).mean()


def reduced_width(width: float) -> int:
    """The 21 channels to which side branches reduce a stage, under a width factor."""
    return max(8, round(21 * width))
