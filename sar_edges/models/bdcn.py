"""BDCN: the bi-directional cascade network."""

from collections.abc import Mapping

from torch import Tensor, nn

from sar_edges.models.layers import AtrousPyramid, Fusion, cascades, conv, rectified, scaled
from sar_edges.models.losses import balanced_cross_entropy, weighted
from sar_edges.models.rcf import Rcf
from sar_edges.models.vgg import reduced_width


class Bdcn(Rcf):
    """RCF with a scale-enhancement module before each reducer, and two cascades of scores."""

    margin = 208
    scores_per_stage = 2
    rate_factors: Mapping[str, float] = {"reducers.?.?.[01].*": 1, **Rcf.rate_factors}

    def make_reducer(self, inputs: int, width: float) -> nn.Module:
        inner = scaled(32, width)
        return nn.Sequential(
            rectified(conv(inputs, inner, 3)),
            AtrousPyramid(inner, (4, 8, 12)),
            conv(inner, reduced_width(width), 1),
        )

    def make_fusion(self, width: float) -> nn.Module:
        return Fusion(10, weight=0.08)

    def forward(self, features: Tensor) -> list[Tensor]:
        return self.fusion(cascades(self.stage_scores(features)))

    def loss(self, maps: list[Tensor], labels: Tensor) -> Tensor:
        return weighted(balanced_cross_entropy(maps, labels, self.balance), [0.5] * 10 + [1.1])
