"""Random numbers, random fields and painting, for a batch of procedural scenes at once."""

import math

import torch
from torch import Tensor
from torch.nn import functional

THIN = 4.5  # a stripe of fewer pixels is one edge, along its middle; its sides cannot be told apart


class Canvas:
    """A batch of square scenes that layers of ground are painted on, in dB.

    `steps` holds the piecewise constant part, whose jumps are the true edges. `seen` is what the
    radar sees: the same, with thin stripes, texture, slopes and softened transitions. Values that
    are drawn per scene have shape (count, 1, 1).
    """

    def __init__(
        self,
        count: int,
        size: int,
        generator: torch.Generator,
        squeeze: tuple[float, float] = (1.0, 1.0),
    ) -> None:
        self.count, self.size, self.generator = count, size, generator
        self.device = generator.device
        self.squeeze = self.uniform(*squeeze)  # a row's depth on the ground, in columns
        places = torch.arange(size, device=self.device) - (size - 1) / 2
        self.x, self.y = places.expand(count, size, size), places[:, None] * self.squeeze
        self.steps = torch.zeros(count, size, size, device=self.device)
        self.seen = torch.zeros_like(self.steps)
        self.busy = self.uniform(-0.4, 1.4).clamp(0, 1)  # 0 for plain farmland
        self.scatterers = torch.zeros_like(self.steps)  # point targets per pixel
        self.stripes = torch.zeros_like(self.steps)  # a ridge of each thin stripe's contrast
        self.farmed = torch.ones_like(self.steps)  # the fields that nothing has covered

    def uniform(self, low: float = 0, high: float = 1, shape: tuple[int, ...] = (1, 1)) -> Tensor:
        unit = torch.rand(self.count, *shape, generator=self.generator, device=self.device)
        return low + (high - low) * unit

    def log_uniform(self, low: float, high: float, shape: tuple[int, ...] = (1, 1)) -> Tensor:
        return self.uniform(math.log(low), math.log(high), shape).exp()

    def normal(self, shape: tuple[int, ...] = (1, 1)) -> Tensor:
        return torch.randn(self.count, *shape, generator=self.generator, device=self.device)

    def chance(self, probability: Tensor | float, shape: tuple[int, ...] = (1, 1)) -> Tensor:
        return (self.uniform(shape=shape) < probability).float()

    def sign(self, positive: float = 0.5, shape: tuple[int, ...] = (1, 1)) -> Tensor:
        return 2 * self.chance(positive, shape) - 1

    def field(self, scale: Tensor, smoothness: Tensor | float = 3, stretch: float = 1) -> Tensor:
        """Gaussian noise of unit variance, with features about `scale` columns across.

        Its spectrum falls with the power `smoothness`: 2 is rugged and 6 is smooth. Features are
        up to `stretch` times longer in a random direction.
        """
        down = torch.fft.fftfreq(self.size, device=self.device)[:, None] / self.squeeze
        across = torch.fft.rfftfreq(self.size, device=self.device)
        angle, ratio = self.uniform(0, math.pi), self.log_uniform(1, stretch).sqrt()
        along = (across * angle.cos() + down * angle.sin()) * ratio
        normal = (down * angle.cos() - across * angle.sin()) / ratio
        gains = (1 + (along**2 + normal**2) * (2 * scale) ** 2) ** (-smoothness / 2)
        gains[:, 0, 0] = 0
        spectrum = torch.view_as_complex(self.normal((*gains.shape[1:], 2))) * gains
        noise = torch.fft.irfft2(spectrum, s=(self.size, self.size))
        return noise / noise.std((1, 2), keepdim=True)

    def line(self, bend: Tensor | float) -> Tensor:
        """A function that is zero along one random curve, which wanders by `bend` columns."""
        angle = self.uniform(0, 2 * math.pi)
        x, y = (self.uniform(-0.55, 0.55) * self.size for _ in range(2))
        straight = (self.x - x) * angle.cos() + (self.y - y * self.squeeze) * angle.sin()
        return straight + bend * self.field(self.log_uniform(60, 400), self.uniform(2.5, 6))

    def paint(
        self, cover: Tensor, level: Tensor, texture: Tensor | float = 0, soft: Tensor | None = None
    ) -> None:
        """Lay ground of `level` dB where `cover` is 1. `soft` is the cover as the radar sees it."""
        self.steps = torch.lerp(self.steps, level, cover)
        self.seen = torch.lerp(self.seen, level + texture, cover if soft is None else soft)
        bare = 1 - cover
        self.scatterers, self.stripes = self.scatterers * bare, self.stripes * bare
        self.farmed = self.farmed * bare

    def shift(self, step: Tensor, seen: Tensor | None = None) -> None:
        """Brighten by `step` dB, keeping what lies below."""
        self.steps = self.steps + step
        self.seen = self.seen + (step if seen is None else seen)

    def stripe(self, offset: Tensor, width: Tensor, step: Tensor) -> None:
        """Brighten a band of `width` pixels, whose middle lies `offset` pixels away."""
        shade, thin = band(offset, width) * step, width < THIN
        self.shift(shade * ~thin, shade)
        contrast = step.abs() * (width / 3).clamp_max(1) * thin
        self.stripes = torch.maximum(self.stripes, contrast * torch.exp(-0.5 * offset**2))


def look_up(table: Tensor, rows: Tensor) -> Tensor:
    """For each pixel, the value in its row of its scene's table, (count, rows, 1)."""
    return table.flatten(1).gather(1, rows.flatten(1)).view_as(rows)


def slope(values: Tensor) -> Tensor:
    """The size of the gradient, per pixel."""
    return torch.hypot(*torch.gradient(values, dim=(-2, -1)))


def distance(values: Tensor) -> Tensor:
    """The signed distance in pixels to where `values` is zero, exact near there."""
    return values / slope(values).clamp_min(1e-6)


def inside(depth: Tensor, softness: Tensor | float = 1) -> Tensor:
    """The cover of a shape whose outline lies `depth` pixels away."""
    return (depth / softness + 0.5).clamp(0, 1)


def band(offset: Tensor, width: Tensor) -> Tensor:
    """The cover of a band, which may be narrower than a pixel."""
    return inside(offset + width / 2) - inside(offset - width / 2)


def smooth(values: Tensor, down: list[float], across: list[float]) -> Tensor:
    """Filter (count, H, W) with two short kernels, repeating the borders."""
    height, width = values.shape[-2:]
    reach = (len(across) // 2,) * 2 + (len(down) // 2,) * 2
    padded = functional.pad(values[:, None], reach, "replicate")[:, 0]
    for axis, length, taps in ((1, height, down), (2, width, across)):
        total = padded.narrow(axis, 0, length) * (taps[0] / sum(taps))
        for offset, tap in enumerate(taps[1:], 1):
            total.add_(padded.narrow(axis, offset, length), alpha=tap / sum(taps))
        padded = total
    return padded


def blur(values: Tensor, sigma: float) -> Tensor:
    """A Gaussian blur of (count, H, W)."""
    reach = math.ceil(2.5 * sigma)
    taps = [math.exp(-0.5 * (offset / sigma) ** 2) for offset in range(-reach, reach + 1)]
    return smooth(values, taps, taps)
