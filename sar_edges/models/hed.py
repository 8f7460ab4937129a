"""HED: holistically-nested edge detection."""

from torch import Tensor, nn

from sar_edges.models.layers import Fusion, conv
from sar_edges.models.vgg import Vgg16, VggNetwork


class Hed(VggNetwork):
    """A score from the last layer of each stage."""

    margin = 112
    head_deviation = 0.0

    def __init__(
        self, channels: int, width: float = 1.0, *, batch_norm: bool = False, balance: float = 1.0
    ) -> None:
        super().__init__(Vgg16(channels, width, batch_norm, dilated=False), balance)
        self.scores = nn.ModuleList(conv(each, 1, 1) for each in self.trunk.widths)
        self.fusion = Fusion(5)

    def forward(self, features: Tensor) -> list[Tensor]:
        stages = enumerate(self.trunk(features))
        return self.fusion(
            [self.trunk.to_input_size(self.scores[i](layers[-1]), i) for i, layers in stages]
        )
