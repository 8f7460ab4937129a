"""BAN: the bidirectional additive net, with the switches of its paper's ablations."""

from collections.abc import Mapping
from typing import Literal

from torch import Tensor, nn

from sar_edges.models.layers import AtrousPyramid, Fusion, check_choice, conv, rectified
from sar_edges.models.losses import balanced_cross_entropy, dice
from sar_edges.models.vgg import Vgg16, VggNetwork, reduced_width


class Gate(nn.Module):
    """Re-weights channels by their mean over the tile, their maximum, or both."""

    def __init__(self, channels: int, pooling: str) -> None:
        super().__init__()
        self.pooling = pooling
        inner = max(4, channels // 4)
        self.weigh = nn.Sequential(
            rectified(conv(channels, inner, 1, bias=False)), conv(inner, channels, 1, bias=False)
        )

    def forward(self, features: Tensor) -> Tensor:
        weights = []
        if self.pooling != "max":
            weights.append(self.weigh(features.mean((2, 3), keepdim=True)))
        if self.pooling != "average":
            weights.append(self.weigh(features.amax((2, 3), keepdim=True)))
        return features * sum(weights[1:], weights[0]).sigmoid()


class Ban(VggNetwork):
    """Features flow through the five stages and back, gated and added to each stage's own.

    `branches` counts the passes, which alternate from the `first` direction; 0 is the baseline.
    With `flow="predictions"` the stages' scores flow instead, ungated. The loss is
    `cross_entropy_weight` times the balanced one plus `dice_weight` times Dice, on every map or,
    without `deep_supervision`, on the fused one.
    """

    margin = 208
    rate_factors: Mapping[str, float] = {}

    def __init__(
        self,
        channels: int,
        width: float = 1.0,
        *,
        batch_norm: bool = False,
        balance: float = 1.1,
        branches: int = 2,
        first: Literal["bottom-up", "top-down"] = "bottom-up",
        flow: Literal["features", "predictions"] = "features",
        gate: Literal["both", "average", "max", "none"] = "both",
        deep_supervision: bool = True,
        cross_entropy_weight: float = 1.0,
        dice_weight: float = 300.0,
    ) -> None:
        check_choice("branches", branches, (0, 1, 2, 3))
        check_choice("first", first, ("bottom-up", "top-down"))
        check_choice("flow", flow, ("features", "predictions"))
        check_choice("gate", gate, ("both", "average", "max", "none"))
        super().__init__(Vgg16(channels, width, batch_norm, dilated=True), balance)
        self.deep_supervision = deep_supervision
        self.cross_entropy_weight, self.dice_weight = cross_entropy_weight, dice_weight
        inner = reduced_width(width)
        self.reducers = nn.ModuleList(rectified(conv(each, inner, 3)) for each in self.trunk.widths)
        self.pyramids = nn.ModuleList(AtrousPyramid(inner, (1, 4, 8, 12)) for _ in range(5))

        # The stages that the flow visits, from the one where it starts.
        route = [0, 1, 2, 3, 4, 3, 2, 1, 0, 1, 2, 3, 4][: 1 + 4 * branches]
        self.route = route if first == "bottom-up" else [4 - stage for stage in route]
        self.features_flow = flow == "features" and branches > 0
        gated = self.features_flow and gate != "none"
        self.tile_independent = not gated
        self.gates = nn.ModuleList(Gate(inner, gate) if gated else nn.Identity() for _ in route[1:])
        sides = 2 + 4 * branches if branches else 5
        self.scores = nn.ModuleList(
            conv(inner, 1, 1) for _ in range(sides if self.features_flow else 5)
        )
        self.fusion = Fusion(sides)

    def forward(self, features: Tensor) -> list[Tensor]:
        enlarge = self.trunk.to_input_size
        reduced = [self.reducers[i](layers[-1]) for i, layers in enumerate(self.trunk(features))]
        pyramids = [pyramid(each) for pyramid, each in zip(self.pyramids, reduced, strict=True)]
        if self.features_flow:
            flowing = self._flow([enlarge(each, i) for i, each in enumerate(pyramids)])
            sides = [
                self.scores[i](each) for i, each in enumerate([reduced[0], *flowing, reduced[4]])
            ]
            return self.fusion([*sides[:-1], enlarge(sides[-1], 4)])
        sides = [enlarge(self.scores[i](each), i) for i, each in enumerate(pyramids)]
        return self.fusion([sides[0], *self._flow(sides), sides[4]] if self.gates else sides)

    def _flow(self, stages: list[Tensor]) -> list[Tensor]:
        """What the flow holds after each step of its route."""
        flowing = stages[self.route[0]]
        steps = zip(self.gates, self.route[1:], strict=True)
        return [flowing := gate(flowing) + stages[stage] for gate, stage in steps]

    def loss(self, maps: list[Tensor], labels: Tensor) -> Tensor:
        maps = maps if self.deep_supervision else maps[-1:]
        entropy = self.cross_entropy_weight * balanced_cross_entropy(maps, labels, self.balance)
        return (entropy + self.dice_weight * dice(maps, labels)).sum(1).mean()
