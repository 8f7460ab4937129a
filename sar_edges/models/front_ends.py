"""Front ends: the fixed steps from an image and its validity to a network's input channels.

Each takes (B, C, H, W) float32 with zeros where `valid`, of shape (B, 1, H, W), is 0.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from sar_edges.models.spec import MAX_LOG_RATIO, gr_reach

TINY = 1e-30


class FrontEnd(nn.Module):
    channels: int
    margin = 0
    alignment = 1


class GradientByRatio(FrontEnd):
    """The magnitude of the gradient by ratio at one scale, whatever the image's gain."""

    channels = 1
    taps: Tensor

    def __init__(self, alpha: float) -> None:
        super().__init__()
        self.margin = gr_reach(alpha)
        offsets = torch.arange(-self.margin, self.margin + 1)
        across = torch.exp(-offsets.abs() / alpha)
        taps = torch.stack([across, across * (offsets < 0), across * (offsets > 0)])
        self.register_buffer("taps", taps / taps.sum(1, keepdim=True), persistent=False)

    def forward(self, amplitude: Tensor, valid: Tensor) -> Tensor:
        padded = functional.pad(torch.cat([amplitude, valid], 1), [self.margin] * 4, "replicate")
        rows, columns = self.taps[:, None, :, None], self.taps[:, None, None, :]
        horizontal = self._log_ratio(padded, across=rows[:1], halves=columns[1:])
        vertical = self._log_ratio(padded, across=columns[:1], halves=rows[1:])
        return torch.sqrt(horizontal**2 + vertical**2)

    @staticmethod
    def _log_ratio(padded: Tensor, across: Tensor, halves: Tensor) -> Tensor:
        smoothed = functional.conv2d(padded, across.repeat(2, 1, 1, 1), groups=2)
        sums = functional.conv2d(smoothed, halves.repeat(2, 1, 1, 1), groups=2)
        totals, shares = sums[:, :2], sums[:, 2:]
        # Invalid pixels count as the mean of the valid ones. A half that is mostly missing then
        # says little, where its own mean would be noisy enough to outline the hole.
        mean = totals.sum(1, keepdim=True) / shares.sum(1, keepdim=True).clamp_min(TINY)
        means = torch.log((totals + (1 - shares) * mean).clamp_min(TINY))
        return (means[:, 1:] - means[:, :1]).clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO)


class GrChannels(FrontEnd):
    """The papers' input: GR at four scales, less a constant each."""

    MEANS = ((2, 0.1745), (3, 0.1790), (4, 0.1835), (5, 0.1895))
    channels = len(MEANS)
    margin = gr_reach(MEANS[-1][0])

    def __init__(self) -> None:
        super().__init__()
        self.scales = nn.ModuleList(GradientByRatio(alpha) for alpha, _ in self.MEANS)

    def forward(self, amplitude: Tensor, valid: Tensor) -> Tensor:
        scales = zip(self.scales, self.MEANS, strict=True)
        return torch.cat([gr(amplitude, valid) - mean for gr, (_, mean) in scales], 1)


class LocalRatio(FrontEnd):
    """Each pixel's ratio to the mean of the 40 × 40 pixels round it, and that ratio's logarithm.

    Invalid pixels are (0, 0): no valid pixel is, and a convolution's padding is.
    """

    CELL, CELLS = 8, 5
    channels = 2
    margin = CELL * (CELLS // 2 + 1)
    alignment = CELL

    def local_mean(self, amplitude: Tensor, valid: Tensor) -> Tensor:
        """The mean of the valid pixels, taken on a coarse grid and interpolated."""
        total, share = (
            functional.avg_pool2d(
                functional.avg_pool2d(plane, self.CELL), self.CELLS, 1, self.CELLS // 2
            )
            for plane in (amplitude, valid)
        )
        mean = (total / share.clamp_min(TINY)).clamp_min(TINY)
        return functional.interpolate(mean, scale_factor=self.CELL, mode="bilinear")

    def forward(self, amplitude: Tensor, valid: Tensor) -> Tensor:
        ratio = amplitude / self.local_mean(amplitude, valid)
        # The cap and the offset keep point targets and zeros from swamping their neighbours.
        return torch.cat([ratio.clamp_max(4), torch.log(ratio + 0.02) * valid], 1)


class Optical(FrontEnd):
    """RGB or grey in 0..255 to BGR less ImageNet's mean."""

    channels = 3
    mean: Tensor

    def __init__(self) -> None:
        super().__init__()
        mean = torch.tensor([104.00699, 116.66877, 122.67891]).view(1, 3, 1, 1)
        self.register_buffer("mean", mean, persistent=False)

    def forward(self, image: Tensor, valid: Tensor) -> Tensor:
        return (image.flip(1) - self.mean) * valid


FRONT_ENDS: dict[str, type[FrontEnd]] = {"ratio": LocalRatio, "gr": GrChannels, "optical": Optical}
