"""Procedural ground: fields, woods, relief, towns, roads and water, with exact labels."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from sar_edges.simulation.canvas import Canvas, band, blur, distance, inside, slope

FIELD_SPLITS = 9
BUILDING_CONTRAST = 16.0
BROAD_SIGMA = 5
BROAD_FULL_CONTRAST = 6.0


@dataclass(frozen=True)
class Style:
    """What the ground is like, and how its edges are labelled."""

    texture: float = 1.0  # scales all unlabelled variation
    clutter: float = 1.0  # scales the chance of woods, relief, towns and roads
    field_size: tuple[float, float] = (40, 400)  # in columns
    full_contrast: float = 1.7  # a step of this many dB earns 63% of its label
    broad_share: float = 0.85  # of a one-look label, what contrast over a wide area earns
    label_blur: float = 1.1  # in pixels
    sharpening: float = 0.0  # the blur and the broad share fall with this power of the looks

    def __post_init__(self) -> None:
        smallest, largest = self.field_size
        if not (0 < smallest <= largest and self.full_contrast > 0 and 0 < self.label_blur <= 8):
            raise ValueError(
                "field_size must be two rising sizes, full_contrast above 0, "
                "and label_blur above 0 and at most 8"
            )
        if not (0 <= self.texture <= 5 and self.clutter >= 0 and 0 <= self.broad_share <= 1):
            raise ValueError("texture must lie in 0..5, broad_share in 0..1, and clutter above 0")
        if not 0 <= self.sharpening <= 1:
            raise ValueError("sharpening must lie in 0..1")


@dataclass(frozen=True)
class Ground:
    """Scenes without speckle. Each tensor has shape (count, H, W)."""

    decibels: Tensor
    points: Tensor  # the intensity of point targets
    contrast: Tensor  # of the nearest edge, in dB
    broad_contrast: Tensor  # between the ground some ten pixels to either side, in dB
    profile: Tensor  # 1 on an edge, and 0 from about two pixels away

    def labels(self, style: Style, gain: Tensor | float = 1, looks: float = 1) -> Tensor:
        """Soft labels that rise with contrast, for the ground with its decibels times `gain`."""
        grade = 1 - torch.exp(-self.contrast * gain / style.full_contrast)
        broad = 1 - torch.exp(-self.broad_contrast * gain / BROAD_FULL_CONTRAST)
        # The less speckle, the more fine detail counts.
        share = style.broad_share / looks ** (0.45 + style.sharpening)
        grade = grade * (1 - share + share * broad)
        return blur(self.profile * grade, style.label_blur / looks**style.sharpening)


def draw_ground(canvas: Canvas, style: Style = Style(), parcels: int = 0) -> Ground:
    """Paint a blank canvas, and label it."""
    _fields(canvas, style)
    for _ in range(parcels):
        _parcel(canvas)
    for scale in ((40, 300), (8, 80)):
        _patches(canvas, style, canvas.log_uniform(*scale))
    _relief(canvas, style)
    _town(canvas, style)
    for _ in range(3):
        _road(canvas, style)
    _water(canvas, style)
    points = _points(canvas)
    buildings = _buildings(canvas, points)
    trend = (
        canvas.field(canvas.log_uniform(60, 400), 4)
        * canvas.uniform() ** 2
        * canvas.busy
        * style.texture
    )
    # Some scenes are bare speckle, on which false alarms are counted.
    featured = canvas.chance(0.96)
    outlines = _rise(buildings * BUILDING_CONTRAST * featured)
    rise = torch.maximum(_rise(canvas.steps * featured) * (1 - buildings), outlines)
    contrast = functional.max_pool2d(rise[:, None], 3, 1, 1)[:, 0]
    profile = (rise / contrast.clamp_min(1e-3)) ** 2
    decibels, points = (canvas.seen + trend) * featured, points * featured
    intensity = blur(10 ** (decibels / 10) + points, BROAD_SIGMA)
    broad = slope(10 * intensity.log10()) * BROAD_SIGMA * math.sqrt(2 * math.pi)
    return Ground(decibels, points, contrast, torch.maximum(broad, outlines), profile)


def _rise(steps: Tensor) -> Tensor:
    """A ridge along every jump, whose crest is the jump's height."""
    return slope(blur(steps, 0.8)) * 2.75


def _texture(canvas: Canvas, style: Style, most: float) -> Tensor:
    """Unlabelled variation in dB, from grain to mottling."""
    grain = canvas.field(canvas.log_uniform(1, 8), canvas.uniform(1.5, 4), stretch=4)
    mottling = canvas.field(canvas.log_uniform(8, 60), canvas.uniform(2, 4), stretch=3)
    mix = grain * canvas.uniform() + 0.55 * mottling * canvas.uniform()
    return mix * canvas.uniform(0, most * style.texture) * canvas.busy


def _fields(canvas: Canvas, style: Style) -> None:
    """Split the ground again and again, mostly at right angles. Some splits become hedges."""
    warp = canvas.log_uniform(0.3, 14) * canvas.chance(0.6)
    scale, smoothness = canvas.log_uniform(30, 250), canvas.uniform(2.5, 6)
    x, y = (axis + warp * canvas.field(scale, smoothness) for axis in (canvas.x, canvas.y))
    spread, lined = canvas.log_uniform(0.5, 3.2), canvas.uniform(-0.3, 0.7) * canvas.busy
    smallest = canvas.log_uniform(*style.field_size) * canvas.squeeze.sqrt()
    crookedness = canvas.log_uniform(0.02, 0.7)
    # A row per cell: its centre, direction, half-length along that direction and half-width.
    extent = canvas.size * canvas.squeeze.sqrt() * 0.8
    centre = torch.complex(canvas.normal(), canvas.normal()) * canvas.size / 8
    angle, length, width = canvas.uniform(0, math.pi), extent, extent
    cell = torch.zeros_like(x, dtype=torch.long)
    lines = torch.zeros_like(x)

    def at_pixels(table: Tensor) -> Tensor:
        return table.flatten(1).gather(1, cell.flatten(1)).view_as(cell)

    for depth in range(FIELD_SPLITS):
        shape = (2**depth, 1)
        turn = width * canvas.log_uniform(0.35, 2, shape) > length
        length, width = torch.where(turn, width, length), torch.where(turn, length, width)
        angle = angle + turn * math.pi / 2 + canvas.normal(shape) * crookedness
        heading, cut = torch.polar(torch.ones_like(angle), angle), canvas.uniform(-0.5, 0.5, shape)
        splits = 2 * length > smallest * canvas.log_uniform(0.7, 2.5, shape)
        origin = ((centre * heading.conj()).real + cut * length).where(splits, 1e6)
        offset = x * at_pixels(heading.real) + y * at_pixels(heading.imag) - at_pixels(origin)
        per_pixel = torch.hypot(heading.real, heading.imag * canvas.squeeze)
        shade = canvas.sign(0.45, shape) * canvas.uniform(1.5, 7, shape)
        lines += at_pixels(shade * (canvas.uniform(shape=shape) < lined)) * band(
            offset / at_pixels(per_pixel),
            at_pixels(canvas.log_uniform(1.5, 6, shape) / per_pixel.sqrt()),
        )
        cell = cell + (offset > 0) * 2**depth
        cut = cut.where(splits, 1.0)
        centre = torch.cat([centre + heading * length * (cut + side) / 2 for side in (-1, 1)], 1)
        length = torch.cat([length * (1 + cut) / 2, length * (1 - cut) / 2], 1)
        angle, width = angle.repeat(1, 2, 1), width.repeat(1, 2, 1)

    shape = (2**FIELD_SPLITS, 1)
    levels = canvas.normal(shape) * spread * (1 + canvas.chance(0.12, shape))
    roughness = at_pixels(canvas.uniform(0.2, 1.3, shape))
    canvas.shift(at_pixels(levels) + lines)
    canvas.seen += _texture(canvas, style, 1.8) * roughness
    canvas.scatterers += canvas.log_uniform(1e-5, 1e-3) * canvas.chance(0.6)


def _parcel(canvas: Canvas) -> None:
    """A mown, flooded or felled plot. It gives what fields seldom do: sharp tips and crossings."""
    x, y = (axis - canvas.uniform(-0.5, 0.5) * canvas.size for axis in (canvas.x, canvas.y))
    size, heading = canvas.log_uniform(5, 45), canvas.uniform(0, 2 * math.pi)
    sides = []
    for _ in range(4):
        heading = heading + canvas.uniform(0.7, 2.8)
        sides.append(size * canvas.uniform(0.3, 1.5) - x * heading.cos() - y * heading.sin())
    step = canvas.sign() * canvas.log_uniform(1, 5)
    canvas.shift(inside(torch.stack(sides).amin(0)) * step)


def _patches(canvas: Canvas, style: Style, scale: Tensor) -> None:
    """Woods, marshes and damp ground: rounded or ragged, with crisp or gradual outlines."""
    shapes = canvas.field(scale, canvas.uniform(2.6, 6), stretch=4) - canvas.uniform(0, 1.8)
    depth, present = distance(shapes), canvas.chance(0.35 * style.clutter)
    cover = inside(depth) * present
    soft = inside(depth, 1 + canvas.chance(0.5) * canvas.uniform(0, 0.08) * scale) * present
    step = canvas.sign() * canvas.log_uniform(0.8, 10)
    hides = canvas.chance(0.5)
    canvas.paint(cover * hides, step, _texture(canvas, style, 2.5), soft * hides)
    canvas.shift(cover * (1 - hides) * step, soft * (1 - hides) * step)


def _relief(canvas: Canvas, style: Style) -> None:
    """Crests: a slope that faces the radar ends abruptly in one that faces away."""
    flank = canvas.field(canvas.log_uniform(25, 200), canvas.uniform(2.8, 4.5), stretch=5)
    contrast = canvas.log_uniform(1.5, 9) * canvas.chance(0.2 * style.clutter * canvas.busy)
    step = (inside(distance(flank)) - 0.5) * contrast
    canvas.shift(step, step * torch.exp(-flank.abs() * canvas.uniform(1, 4)))


def _town(canvas: Canvas, style: Style) -> None:
    """A bright, rough district with denser blocks in it, full of point targets."""
    extent = canvas.field(canvas.log_uniform(80, 400), canvas.uniform(2.6, 4))
    cover = inside(distance(extent - canvas.uniform(-1, 0.9))) * canvas.chance(
        0.8 * style.clutter * canvas.busy
    )
    rough = canvas.field(canvas.log_uniform(2, 8), 3, stretch=4) * canvas.uniform(1, 3)
    canvas.paint(cover, canvas.uniform(0, 4), rough * style.texture)
    layout = canvas.field(canvas.log_uniform(12, 50), canvas.uniform(3, 6), stretch=5)
    blocks = inside(distance(layout - canvas.uniform(0.8, 2))) * cover
    gaps = inside(distance(-layout - canvas.uniform(0.7, 2.5))) * cover
    canvas.shift(-gaps * canvas.uniform(2, 6))
    canvas.seen += blocks * canvas.uniform(3, 10)  # labelled by `_buildings`
    canvas.scatterers += (cover + 8 * blocks) * canvas.log_uniform(1.5e-3, 1e-2)


def _road(canvas: Canvas, style: Style) -> None:
    """A road, canal or dyke, sometimes with a bright bank on one side."""
    course = canvas.line(canvas.log_uniform(1, 40) * canvas.chance(0.7))
    per_pixel = slope(course).clamp_min(1e-3)
    offset, width = course / per_pixel, canvas.log_uniform(1.5, 16) / canvas.squeeze.sqrt()
    present = canvas.chance(0.5 * style.clutter * canvas.busy)
    level = canvas.sign(0.25) * canvas.uniform(2, 10)
    canvas.paint(band(offset, width) * present, level, _texture(canvas, style, 1.5))
    bank = band(offset - width / 2 - 1, canvas.uniform(1, 4)) * canvas.chance(0.3) * present
    canvas.shift(bank * canvas.uniform(2, 6))
    canvas.scatterers += bank * canvas.uniform(-0.1, 0.1).clamp_min(0)


def _water(canvas: Canvas, style: Style) -> None:
    """A sea, lakes or a river: dark, with unlabelled swell and wind, and a few ships."""
    coast = distance(canvas.line(canvas.log_uniform(3, 50)))
    shapes = canvas.field(canvas.log_uniform(8, 300), canvas.uniform(2.6, 5), stretch=3)
    lakes = distance(shapes - canvas.uniform(0.2, 2))
    river = canvas.log_uniform(1, 20) * torch.exp(0.3 * shapes) - coast.abs()
    kind = canvas.uniform()
    depth = torch.where(kind < 0.35, coast, torch.where(kind < 0.8, lakes, river))
    present = canvas.chance(0.35)
    shore = torch.exp(-depth.abs() / canvas.uniform(1, 5)) * canvas.chance(0.3)
    canvas.seen += shore * canvas.uniform(0, 6) * present
    wind = canvas.field(canvas.log_uniform(60, 300), 3.5, stretch=5) * canvas.uniform(0, 1.3)
    waves = _texture(canvas, style, 1.5) + wind
    cover, soft = inside(depth) * present, inside(depth, canvas.log_uniform(1, 3)) * present
    canvas.paint(cover, -canvas.uniform(5, 22), waves, soft)
    canvas.scatterers += cover * canvas.log_uniform(1e-6, 1e-4)


def _points(canvas: Canvas) -> Tensor:
    """The intensity of point targets, from 7 to some 35 dB above the clutter."""
    pixels = (canvas.size, canvas.size)
    present = canvas.uniform(shape=pixels) < canvas.scatterers
    excess = (-torch.log1p(-canvas.uniform(shape=pixels))).clamp_max(6) * canvas.uniform(2, 4.5)
    return present * 10 ** ((canvas.seen + 7 + excess) / 10)


def _buildings(canvas: Canvas, points: Tensor) -> Tensor:
    """The cover of whatever outshines its surroundings in a town, and of strong targets anywhere.

    It follows from what the radar sees, so a network need not guess at a hidden street plan.
    """
    background = 10 ** (blur(canvas.seen, 12) / 10)
    built = torch.where(canvas.scatterers > 1e-3, 10 ** (canvas.seen / 10), background)
    glare = blur(((built + points) / background).clamp_max(1000), 3)
    return inside(distance(glare.log() - math.log(2.5)))
