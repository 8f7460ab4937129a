"""The papers' losses, in float32 and without waiting for the device.

Each takes a list of logit maps (B, 1, H, W) and labels in 0..1, negative where ignored, and gives
a loss for each image and map, (B, maps). A label between 0 and 1 counts partly as each class.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

PIXELS = (2, 3)
TINY = 1e-10


def balanced_cross_entropy(
    maps: list[Tensor], labels: Tensor, balance: float = 1.0, pooled: bool = False
) -> Tensor:
    """Cross-entropy summed over pixels, each class weighted by the other's share.

    `balance` multiplies the non-edges' weight. Shares are those of each image, or with `pooled`
    those of the batch.
    """
    logits = _stack(maps)
    edge, background = _classes(labels)
    over = (0, *PIXELS) if pooled else PIXELS
    edges, backgrounds = edge.sum(over, keepdim=True), background.sum(over, keepdim=True)
    counted = (edges + backgrounds).clamp_min(1)
    missed = edge * (backgrounds / counted) * F.softplus(-logits)
    invented = background * (balance * edges / counted) * F.softplus(logits)
    return (missed + invented).sum(PIXELS)


def dice(maps: list[Tensor], labels: Tensor) -> Tensor:
    """The reciprocal of the Dice coefficient: 1 at best, and 0 on an image with no edge."""
    edge, _ = _classes(labels)
    strength = _stack(maps).sigmoid() * (labels >= 0)
    sizes = (strength.square() + edge.square()).sum(PIXELS)
    overlap = 2 * (strength * edge).sum(PIXELS)
    # One pixel more on both sides bounds the loss when nothing overlaps.
    return (sizes + 1) / (overlap + 1) * (edge.sum(PIXELS) > 0)


def tracing(maps: list[Tensor], labels: Tensor) -> tuple[Tensor, Tensor]:
    """CATS's two terms: for strength beside a marked pixel, and for strength far from any."""
    strength = _stack(maps).sigmoid()
    marked = (labels != 0).float()
    share_on_edge = _box_mean(strength * marked, 5) / (_box_mean(strength, 5) + TINY)
    boundary = -marked * share_on_edge.clamp_min(TINY).log()
    far = _box_mean(marked, 5) == 0
    texture = far * -(1 - _box_mean(strength, 3)).clamp_min(TINY).log()
    return boundary.sum(PIXELS), texture.sum(PIXELS)


def weighted(losses: Tensor, weights: Sequence[float]) -> Tensor:
    """The mean over images of the weighted sum over maps."""
    # Python numbers, since a tensor of weights would be copied to the device at every step.
    terms = [loss * weight for loss, weight in zip(losses.mean(0), weights, strict=True)]
    return torch.stack(terms).sum()


def _stack(maps: list[Tensor]) -> Tensor:
    return torch.cat(maps, 1).float().contiguous()


def _classes(labels: Tensor) -> tuple[Tensor, Tensor]:
    edge = labels.float().clamp_min(0)
    return edge, (1 - edge) * (labels >= 0)


def _box_mean(maps: Tensor, size: int) -> Tensor:
    box = maps.new_full((maps.shape[1], 1, size, size), size**-2)
    return F.conv2d(maps, box, padding=size // 2, groups=len(box))  # five times as fast as pooling
