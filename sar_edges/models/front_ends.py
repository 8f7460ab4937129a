"""Front ends: the fixed steps from an image and its validity to a network's input channels.

Each takes (B, C, H, W) float32 with zeros where `valid`, of shape (B, 1, H, W), is 0.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from sar_edges.models.spec import INPUT_RANGE, MAX_LOG_RATIO, gr_reach

TINY = 1e-30


class FrontEnd(nn.Module):
    channels: int
    margin = 0
    alignment = 1


class GradientByRatio(FrontEnd):
    """The magnitude of the gradient by ratio at each of some scales, whatever the image's gain."""

    down: Tensor
    across: Tensor

    def __init__(self, *alphas: float) -> None:
        super().__init__()
        self.channels, self.margin = len(alphas), gr_reach(max(alphas))
        offsets = torch.arange(-self.margin, self.margin + 1)
        whole = torch.stack(
            [(-offsets.abs() / each).exp() * (offsets.abs() <= gr_reach(each)) for each in alphas]
        )
        before, after = whole * (offsets < 0), whole * (offsets > 0)
        # A channel for each half-window and scale: left, upper, right, lower.
        down = torch.cat([whole, before, whole, after])[:, None, :, None]
        across = torch.cat([before, whole, after, whole])[:, None, None, :]
        self.register_buffer("down", down / down.sum(2, keepdim=True), persistent=False)
        self.register_buffer("across", across / across.sum(3, keepdim=True), persistent=False)

    def forward(self, amplitude: Tensor, valid: Tensor | None = None) -> Tensor:
        valid = torch.ones_like(amplitude) if valid is None else valid.to(amplitude.dtype)
        totals, shares = self._halves(amplitude), self._halves(valid)
        # Invalid pixels count as the mean of the valid ones. A half that is mostly missing then
        # says little, where its own mean would be noisy enough to outline the hole.
        mean = (totals[0] + totals[1]) / (shares[0] + shares[1]).clamp_min(TINY)
        before, after = (
            (total + (1 - share) * mean).clamp_min(TINY).log()
            for total, share in zip(totals, shares, strict=True)
        )
        squares = (after - before).clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO).square()
        return (squares[:, : self.channels] + squares[:, self.channels :]).sqrt()

    def _halves(self, plane: Tensor) -> tuple[Tensor, ...]:
        """The weighted means before and after each pixel, along rows and then along columns."""
        padded = functional.pad(plane, [self.margin] * 4, "replicate")
        # Channels-last, a vector holds all the half-windows of a pixel.
        smoothed = functional.conv2d(padded.to(memory_format=torch.channels_last), self.down)
        means = functional.conv2d(smoothed, self.across, groups=len(self.across))
        return means.contiguous().chunk(2, 1)


class GrChannels(GradientByRatio):
    """The papers' input: GR at four scales, less a constant each."""

    ALPHAS, MEANS = (2, 3, 4, 5), (0.1745, 0.1790, 0.1835, 0.1895)
    means: Tensor

    def __init__(self) -> None:
        super().__init__(*self.ALPHAS)
        self.register_buffer("means", torch.tensor(self.MEANS)[:, None, None], persistent=False)

    def forward(self, amplitude: Tensor, valid: Tensor | None = None) -> Tensor:
        return super().forward(amplitude, valid) - self.means


class LocalRatio(FrontEnd):
    """Each pixel's ratio to the mean of the 40 × 40 pixels round it, and that ratio's logarithm.

    Invalid pixels are (0, 0): no valid pixel is, and a convolution's padding is.
    """

    CELL, CELLS = 8, 5
    ROUNDED_AWAY = 0.06  # the ratio of a valid zero, which only coarse quantisation makes
    channels = 2
    margin = CELL * (CELLS // 2 + 1)
    alignment = CELL

    def local_mean(self, amplitude: Tensor, valid: Tensor) -> Tensor:
        """The mean of the valid pixels, taken on a coarse grid and interpolated."""
        return self._enlarged(*self._coarse_means(amplitude, valid, self.CELLS))

    def forward(self, amplitude: Tensor, valid: Tensor) -> Tensor:
        return torch.cat(self._ratios(amplitude, valid, self.local_mean(amplitude, valid)), 1)

    def _ratios(self, amplitude: Tensor, valid: Tensor, mean: Tensor) -> list[Tensor]:
        ratio = amplitude / mean
        ratio = torch.where(ratio == 0, valid * self.ROUNDED_AWAY, ratio)
        # The cap and the offset keep point targets and deep fades from swamping their neighbours.
        return [ratio.clamp_max(4), torch.log(ratio + 0.02) * valid]

    def _coarse_means(self, amplitude: Tensor, valid: Tensor, *sides: int) -> Iterator[Tensor]:
        """For each cell, the mean over squares of so many cells a side."""
        cells = [functional.avg_pool2d(plane, self.CELL) for plane in (amplitude, valid)]
        for side in sides:
            total, share = (functional.avg_pool2d(plane, side, 1, side // 2) for plane in cells)
            yield (total / share.clamp_min(TINY)).clamp_min(TINY)

    def _enlarged(self, coarse: Tensor) -> Tensor:
        return functional.interpolate(coarse, scale_factor=self.CELL, mode="bilinear")


class WideRatio(LocalRatio):
    """Adds the logarithm of the local mean over that of 328 × 328 pixels.

    A ratio is as strong in deep shadow as anywhere, but there people see no edge.
    """

    WIDE_CELLS = 41
    channels = 3
    margin = LocalRatio.CELL * (WIDE_CELLS // 2 + 1)

    def forward(self, amplitude: Tensor, valid: Tensor) -> Tensor:
        near, far = self._coarse_means(amplitude, valid, self.CELLS, self.WIDE_CELLS)
        level = self._enlarged((near / far + 0.02).log()) * valid
        return torch.cat([*self._ratios(amplitude, valid, self._enlarged(near)), level], 1)


class PhaseRatio(FrontEnd):
    """Ratios to a local mean of the amplitude and of the whitened amplitude, all within ±4.

    The mean is of fourth roots, so that a ship does not darken the sea round it.
    """

    CELL, CELLS, WIDE_CELLS = 8, 5, 7
    channels = 4
    margin = CELL * (CELLS // 2 + 1)
    alignment = 2 * CELL

    def forward(self, amplitude: Tensor, valid: Tensor, whitened: Tensor) -> tuple[Tensor, Tensor]:
        """The ratios, and at 1/16 of the size each cell's brightness against 112² pixels."""
        total, known = (functional.avg_pool2d(plane, self.CELL) for plane in (amplitude, valid))
        roots = (total / known.clamp_min(TINY)).sqrt().sqrt() * known
        inverse = self._mean(roots, known, self.CELLS) ** -4
        inverse = functional.interpolate(inverse, scale_factor=self.CELL, mode="bilinear")
        ratio, sharp = amplitude * inverse, (whitened * inverse).clamp_max(INPUT_RANGE)
        capped = ratio.clamp_max(INPUT_RANGE)
        # Invalid pixels are 0 in every channel, as a convolution's padding is. No valid pixel is.
        logarithm = ((ratio + 0.03).log() * valid).clamp_max(INPUT_RANGE)
        power = (0.5 * sharp * sharp).clamp_max(INPUT_RANGE)
        ratios = torch.cat([capped, logarithm, sharp - capped, power], 1)

        roots, known = (functional.avg_pool2d(plane, 2) for plane in (roots, known))
        brightness = roots / self._mean(roots, known, self.WIDE_CELLS) - known
        return ratios, (12 * brightness).clamp(-INPUT_RANGE, INPUT_RANGE)

    def _mean(self, roots: Tensor, known: Tensor, side: int) -> Tensor:
        total, share = (functional.avg_pool2d(each, side, 1, side // 2) for each in (roots, known))
        return (total / share.clamp_min(TINY)).clamp_min(1e-7)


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


FRONT_ENDS: dict[str, type[FrontEnd]] = {
    "ratio": LocalRatio,
    "wide-ratio": WideRatio,
    "phase-ratio": PhaseRatio,
    "gr": GrChannels,
    "optical": Optical,
}
