"""RCF: richer convolutional features."""

from torch import Tensor, nn

from sar_edges.models.layers import Fusion, conv
from sar_edges.models.vgg import DEPTHS, Vgg16, VggNetwork, reduced_width


class Rcf(VggNetwork):
    """Every layer of the trunk is reduced; each stage's sum is scored."""

    margin = 112
    scores_per_stage = 1

    def __init__(
        self, channels: int, width: float = 1.0, *, batch_norm: bool = False, balance: float = 1.1
    ) -> None:
        super().__init__(Vgg16(channels, width, batch_norm, dilated=True), balance)
        self.reducers = nn.ModuleList(
            nn.ModuleList(self.make_reducer(inputs, width) for _ in range(depth))
            for inputs, depth in zip(self.trunk.widths, DEPTHS, strict=True)
        )
        self.scores = nn.ModuleList(
            conv(reduced_width(width), self.scores_per_stage, 1) for _ in DEPTHS
        )
        self.fusion = self.make_fusion(width)

    def make_reducer(self, inputs: int, width: float) -> nn.Module:
        """What one layer of the trunk passes through before its stage's sum."""
        return conv(inputs, reduced_width(width), 1)

    def make_fusion(self, width: float) -> nn.Module:
        """What appends the fused map to the side maps."""
        return Fusion(5)

    def stage_scores(self, features: Tensor) -> list[Tensor]:
        """Each stage's scores at the input's size."""
        scores = []
        for index, layers in enumerate(self.trunk(features)):
            reducers = self.reducers[index].children()
            first, *rest = (reduce(each) for reduce, each in zip(reducers, layers, strict=True))
            scores.append(self.trunk.to_input_size(self.scores[index](sum(rest, first)), index))
        return scores

    def forward(self, features: Tensor) -> list[Tensor]:
        return self.fusion(self.stage_scores(features))
