"""The compact U-Net, which does nearly all its work at a fraction of the image's resolution."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from sar_edges.models.network import Network

MAX_LEVELS = 8
MAX_LAYERS = 200
MAX_CONTEXT = 5
CONTEXT_WIDTH = 32


def _normalised(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.branch = _normalised(channels, channels, 3)

    def forward(self, features: Tensor) -> Tensor:
        return functional.relu(features + self.branch(features))


def _residuals(channels: int, count: int) -> list[nn.Module]:
    return [Residual(channels) for _ in range(count)]


class Context(nn.Module):
    """Adds what a few narrow layers see, each dilated twice as much as the last. It starts at 0."""

    def __init__(self, channels: int, layers: int) -> None:
        super().__init__()
        self.narrow = nn.Conv2d(channels, CONTEXT_WIDTH, 1)
        self.layers = nn.ModuleList(
            nn.Conv2d(CONTEXT_WIDTH, CONTEXT_WIDTH, 3, padding=2**layer, dilation=2**layer)
            for layer in range(layers)
        )
        self.widen = nn.Conv2d(CONTEXT_WIDTH, channels, 1, bias=False)
        nn.init.zeros_(self.widen.weight)

    def forward(self, features: Tensor) -> Tensor:
        seen = functional.relu(self.narrow(features))
        for layer in self.layers:
            seen = functional.relu(seen + layer(seen))
        return features + self.widen(seen)


class Compact(Network):
    """A U-Net with a strided stem, additive skips and a pixel-shuffle head.

    Level i has `widths[i]` channels at 1 / 2^(i+1) of the resolution, with `encoder[i]` residual
    layers on the way down and `decoder[i]` on the way up. With `auxiliary`, the first map is an
    estimate of the log amplitude without speckle, less its local mean: a target for training only.
    With `mirrored`, inference also runs on the mirror image and averages, at twice the cost.
    `context` dilated layers at the coarsest level widen the view, and `dropout` is the share of
    the channels that training hides on their way up from the two coarsest levels.
    """

    def __init__(
        self,
        channels: int,
        width: float = 1.0,
        *,
        widths: Sequence[int] = (16, 32, 64, 96),
        encoder: Sequence[int] = (0, 1, 2, 2),
        decoder: Sequence[int] = (1, 1, 1),
        auxiliary: bool = False,
        mirrored: bool = False,
        context: int = 0,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        if not len(widths) == len(encoder) == len(decoder) + 1:
            raise ValueError("encoder needs one entry per width, and decoder one fewer")
        if sum(map(abs, [*encoder, *decoder])) > MAX_LAYERS or len(widths) > MAX_LEVELS:
            raise ValueError(f"at most {MAX_LEVELS} levels and {MAX_LAYERS} residual layers")
        if not (0 <= context <= MAX_CONTEXT and 0 <= dropout < 1):
            raise ValueError(f"context must lie in 0..{MAX_CONTEXT}, and dropout from 0 to below 1")
        widths = [max(4, round(each * width)) for each in widths]
        self.auxiliary, self.mirrored, self.dropout = auxiliary, mirrored, dropout
        self.down = nn.ModuleList(
            nn.Sequential(
                _normalised(inputs, outputs, 3 if level else 4, stride=2),
                nn.ReLU(),
                *_residuals(outputs, encoder[level]),
            )
            for level, (inputs, outputs) in enumerate(
                zip([channels, *widths], widths, strict=False)
            )
        )
        self.context = Context(widths[-1], context) if context else nn.Identity()
        self.narrow = nn.ModuleList(
            _normalised(widths[level + 1], widths[level], 1) for level in range(len(decoder))
        )
        self.up = nn.ModuleList(
            nn.Sequential(*_residuals(widths[level], count)) for level, count in enumerate(decoder)
        )
        self.head = nn.Conv2d(widths[0], 4, 1)
        nn.init.constant_(self.head.get_parameter("bias"), -3)  # edges are rare
        self.despeckler = nn.Conv2d(widths[0], 4, 1) if auxiliary else None
        self.alignment = 2 ** len(widths)
        layers = [down + up for down, up in zip(encoder, [*decoder, 0], strict=True)]
        # Each 3×3 reaches one cell of its level, and the strided layers one coarsest cell in all.
        layers[-1] += 2**context - 1
        self.margin = self.alignment + sum(n * 2 ** (level + 1) for level, n in enumerate(layers))

    def forward(self, features: Tensor) -> list[Tensor]:
        maps = self._maps(features)
        if self.mirrored and not self.training:
            maps[-1] = (maps[-1] + self._maps(features.flip(-1))[-1].flip(-1)) / 2
        return maps

    def _maps(self, features: Tensor) -> list[Tensor]:
        skips = []
        for stage in self.down:
            features = stage(features)
            skips.append(features)
        features = self.context(features)
        for level in reversed(range(len(self.up))):
            if self.dropout and level >= len(self.up) - 2:
                features = functional.dropout2d(features, self.dropout, self.training)
            coarse = functional.interpolate(self.narrow[level](features), scale_factor=2.0)
            features = self.up[level](skips[level] + coarse)
        heads = [self.head] if self.despeckler is None else [self.despeckler, self.head]
        return [functional.pixel_shuffle(head(features), 2) for head in heads]

    def loss(self, maps: list[Tensor], labels: Tensor) -> Tensor:
        """Plain cross-entropy, so that the strength estimates the soft label."""
        return functional.binary_cross_entropy_with_logits(
            maps[-1].float(), labels.clamp_min(0), weight=(labels >= 0).float()
        )
