"""Testing on whole images as the papers do: at several scales, and EDTER in sliding windows."""

from collections.abc import Sequence
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional as F

from sar_edges.errors import UsageError
from sar_edges.models.model import EdgeModel
from sar_edges.models.network import Network

PAPER_SCALES = (0.5, 1.0, 1.5)


def at_scales(model: EdgeModel, scales: Sequence[float] = PAPER_SCALES) -> EdgeModel:
    """The model, with each map's strength averaged over scales.

    The front end runs once, at the image's own size, and its channels are resized: resizing
    speckle would change its statistics.
    """
    if not scales or not all(0.1 <= scale <= 4 for scale in scales):
        raise UsageError(f"scales must lie between 0.1 and 4, not {list(scales)}")
    return type(model)(model.spec, model.front_end, _MultiScale(model.network, scales)).eval()


class _MultiScale(Network):
    def __init__(self, network: Network, scales: Sequence[float]) -> None:
        super().__init__()
        self.network, self.scales = network, scales
        self.margin = round(network.margin / min(scales))
        self.alignment = network.alignment
        self.tile_independent = False

    def forward(self, features: Tensor, *coarse: Tensor) -> list[Tensor]:
        size = features.shape[2:]
        strengths = []
        for scale in self.scales:
            rows, columns = (max(1, round(each * scale)) for each in size)
            resized = F.interpolate(features, (rows, columns), mode="bilinear")
            padded = F.pad(resized, (0, -columns % self.alignment, 0, -rows % self.alignment))
            cells = [side // self.alignment for side in padded.shape[2:]]
            beside = [F.interpolate(each, cells, mode="bilinear") for each in coarse]
            strength = self._strength(padded, beside)[..., :rows, :columns]
            strengths.append(F.interpolate(strength, size, mode="bilinear"))
        return list(torch.stack(strengths).mean(0).logit(1e-7).split(1, 1))

    def _strength(self, features: Tensor, coarse: list[Tensor]) -> Tensor:
        """Every map's strength, from overlapping windows if the network has a size of its own."""
        rows, columns = features.shape[2:]
        side = self.network.crop or max(rows, columns)
        total, count = features.new_zeros(()), features.new_zeros(rows, columns)
        for top, left in product(_starts(rows, side), _starts(columns, side)):
            window = (..., slice(top, top + side), slice(left, left + side))
            strength = torch.cat(self.network(features[window], *coarse), 1).float().sigmoid()
            if not total.ndim:
                total = strength.new_zeros(*strength.shape[:2], rows, columns)
            total[window] += strength
            count[window] += 1
        return total / count


def _starts(length: int, side: int) -> list[int]:
    """Windows overlap by an eighth: EDTER's stride of 280 for 320."""
    last = max(0, length - side)
    return [*range(0, last, max(1, side * 7 // 8)), last]
