"""Procedural ground: fields, woods, relief, towns, roads, water and ships."""

import math
from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional

from sar_edges.simulation.canvas import THIN, Canvas, band, blur, distance, inside, look_up, slope

FIELD_SPLITS = 9
FIELDS = 2**FIELD_SPLITS
LOTS = 256
BROAD_SIGMA = 5


@dataclass(frozen=True)
class Style:
    """What the ground is like, and how its edges are labelled."""

    texture: float = 1.0  # scales all unlabelled variation
    clutter: float = 1.0  # scales the chance of woods, relief, towns, roads and buildings
    ships: float = 0.0  # the chance of several very bright targets outside any town
    field_size: tuple[float, float] = (20, 400)  # in columns
    full_contrast: float = 1.7  # a step of this many dB earns 63% of its label
    broad_share: float = 0.85  # of a one-look label, what contrast over a wide area earns
    land_label: float = 0.8  # the greatest label of an edge on land, where a shore's is 1
    building_label: float = 0.4  # the same for the outline of a building or a ship
    label_blur: float = 1.1  # in pixels
    sharpening: float = 0.0  # the blur and the broad share fall with this power of the looks

    def __post_init__(self) -> None:
        smallest, largest = self.field_size
        if not (0 < smallest <= largest and self.full_contrast > 0 and 0 < self.label_blur <= 8):
            raise ValueError(
                "field_size must be two rising sizes, full_contrast above 0, "
                "and label_blur above 0 and at most 8"
            )
        if not (0 <= self.texture <= 5 and self.clutter >= 0):
            raise ValueError("texture must lie in 0..5, and clutter above 0")
        for name in ("ships", "broad_share", "land_label", "building_label", "sharpening"):
            if not 0 <= getattr(self, name) <= 1:
                raise ValueError(f"{name} must lie in 0..1")


@dataclass(frozen=True)
class Ground:
    """Scenes without speckle. Each tensor has shape (count, H, W), but for `levels`."""

    decibels: Tensor
    points: Tensor  # the intensity of point targets
    steps: Tensor  # the part of the decibels whose jumps are edges
    stripes: Tensor  # a ridge along each thin stripe, as high as its contrast in dB
    broad_contrast: Tensor  # between the ground some ten pixels to either side, in dB
    by_water: Tensor  # 1 on water and its shore
    by_buildings: Tensor  # 1 on buildings and ships, and on their outlines
    farmed: Tensor  # 1 where the fields show
    fields: Tensor  # the number of each pixel's field
    levels: Tensor  # each field's dB, (count, FIELDS, 1)

    def part(self, scenes: Tensor) -> "Ground":
        """Some of the scenes, by number."""
        return Ground(*(plane[scenes] for plane in vars(self).values()))


def draw_ground(canvas: Canvas, style: Style = Style(), parcels: int = 0) -> Ground:
    """Paint a blank canvas."""
    fields, levels = _fields(canvas, style)
    for _ in range(parcels):
        _parcel(canvas)
    for scale in ((40, 300), (8, 80)):
        _patches(canvas, style, canvas.log_uniform(*scale))
    _relief(canvas, style)
    town = _town(canvas, style)
    for _ in range(3):
        _road(canvas, style)
    water = _water(canvas, style)
    broad = slope(blur(canvas.seen, BROAD_SIGMA)) * BROAD_SIGMA * math.sqrt(2 * math.pi)
    buildings = _buildings(canvas, style, town * (1 - water))
    trend = canvas.field(canvas.log_uniform(60, 400), 4) * canvas.uniform() ** 2 * canvas.busy
    # Coarse resolution and speckle filters soften every edge, but move none.
    softened = torch.lerp(canvas.seen, blur(canvas.seen, 1.5), canvas.uniform(-3, 1.5).clamp(0, 1))
    featured = canvas.chance(0.96)  # the others are bare speckle, on which false alarms are counted
    planes = softened + trend * style.texture, _points(canvas), canvas.steps, canvas.stripes, broad
    near = (functional.max_pool2d(cover, 5, 1, 2) for cover in (water, buildings))
    covers = (*planes, *near, canvas.farmed)
    return Ground(*(plane * featured for plane in covers), fields=fields, levels=levels)  # type: ignore[misc]


def _texture(canvas: Canvas, style: Style, most: float) -> Tensor:
    """Unlabelled variation in dB, from grain to mottling."""
    grain = canvas.field(canvas.log_uniform(1, 8), canvas.uniform(1.5, 4), stretch=4)
    mottling = canvas.field(canvas.log_uniform(8, 60), canvas.uniform(2, 4), stretch=3)
    mix = grain * canvas.uniform() + 0.55 * mottling * canvas.uniform()
    return mix * canvas.uniform(0, most * style.texture) * canvas.busy


def _fields(canvas: Canvas, style: Style) -> tuple[Tensor, Tensor]:
    """Paint the fields. Gives the number of each pixel's field, and each field's level."""
    warp = canvas.log_uniform(0.3, 14) * canvas.chance(0.5)
    scale, smoothness = canvas.log_uniform(30, 250), canvas.uniform(2.5, 6)
    x, y = (axis + warp * canvas.field(scale, smoothness) for axis in (canvas.x, canvas.y))
    smallest = canvas.log_uniform(*style.field_size) * canvas.squeeze.sqrt()
    surveyed = canvas.chance(0.82)
    fields = torch.where(
        surveyed > 0,
        _split_fields(canvas, x, y, smallest, surveyed),
        _mosaic(canvas, x / smallest, y / smallest),
    )
    shape = (FIELDS, 1)
    spread = canvas.log_uniform(0.5, 3.5) * (1 + canvas.chance(0.12, shape))
    levels = canvas.normal(shape) * spread
    canvas.shift(look_up(levels, fields))
    canvas.seen += _texture(canvas, style, 1.8) * look_up(canvas.uniform(0.2, 1.3, shape), fields)
    canvas.scatterers += canvas.log_uniform(1e-5, 1e-3) * canvas.chance(0.6)
    return fields, levels


def _split_fields(canvas: Canvas, x: Tensor, y: Tensor, smallest: Tensor, hedged: Tensor) -> Tensor:
    """Split the ground again and again, mostly at right angles. Some splits become hedges."""
    lined, crookedness = canvas.uniform(-0.3, 0.9) * hedged, canvas.log_uniform(0.01, 0.7)
    # A row per cell: its centre, direction, half-length along that direction and half-width.
    extent = canvas.size * canvas.squeeze.sqrt() * 0.8
    centre = torch.complex(canvas.normal(), canvas.normal()) * canvas.size / 8
    angle = canvas.uniform(0, math.pi) * (1 - 0.98 * canvas.chance(0.12))
    length = width = extent
    cell = torch.zeros_like(x, dtype=torch.long)
    for depth in range(FIELD_SPLITS):
        shape = (2**depth, 1)
        turn = width * canvas.log_uniform(0.35, 2, shape) > length
        length, width = torch.where(turn, width, length), torch.where(turn, length, width)
        angle = angle + turn * math.pi / 2 + canvas.normal(shape) * crookedness
        heading, cut = torch.polar(torch.ones_like(angle), angle), canvas.uniform(-0.5, 0.5, shape)
        splits = 2 * length > smallest * canvas.log_uniform(0.7, 2.5, shape)
        origin = ((centre * heading.conj()).real + cut * length).where(splits, 1e6)
        per_pixel = torch.hypot(heading.real, heading.imag * canvas.squeeze)
        across, down, start = (
            look_up(each / per_pixel, cell) for each in (heading.real, heading.imag, origin)
        )
        offset = x * across + y * down - start
        shade = canvas.sign(0.4, shape) * canvas.log_uniform(1, 7, shape)
        canvas.stripe(
            offset,
            look_up(canvas.log_uniform(1.5, 6, shape) / per_pixel.sqrt(), cell),
            look_up(shade * canvas.chance(lined, shape), cell),
        )
        cell = cell + (offset > 0) * 2**depth
        cut = cut.where(splits, 1.0)
        centre = torch.cat([centre + heading * length * (cut + side) / 2 for side in (-1, 1)], 1)
        length = torch.cat([length * (1 + cut) / 2, length * (1 - cut) / 2], 1)
        angle, width = angle.repeat(1, 2, 1), width.repeat(1, 2, 1)
    return cell


def _mosaic(canvas: Canvas, x: Tensor, y: Tensor) -> Tensor:
    """Irregular polygons, as of old pastures or ice floes: the ground round scattered points."""
    x, y = x + canvas.uniform(), y + canvas.uniform()
    column, row = x.floor(), y.floor()
    places = [canvas.uniform(shape=(FIELDS, 1)) for _ in range(2)]
    nearest, cell = torch.full_like(x, torch.inf), torch.zeros_like(x, dtype=torch.long)
    for down, across in product((-1, 0, 1), repeat=2):
        other = _lot(column + across, row + down, FIELDS)
        gap = torch.hypot(
            column + across + look_up(places[0], other) - x,
            row + down + look_up(places[1], other) - y,
        )
        nearest, cell = torch.minimum(gap, nearest), torch.where(gap < nearest, other, cell)
    return cell


def _lot(column: Tensor, row: Tensor, count: int) -> Tensor:
    """A number below `count` for each square of a lattice, which its neighbours do not share."""
    return (column + 23 * row).long() % count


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


def _town(canvas: Canvas, style: Style) -> Tensor:
    """A bright, rough district with denser blocks in it, full of point targets. Gives its cover."""
    extent = canvas.field(canvas.log_uniform(80, 400), canvas.uniform(2.6, 4))
    cover = inside(distance(extent - canvas.uniform(-1, 0.9))) * canvas.chance(
        0.6 * style.clutter * canvas.busy
    )
    rough = canvas.field(canvas.log_uniform(2, 8), 3, stretch=4) * canvas.uniform(1, 3)
    canvas.paint(cover, canvas.uniform(0, 4), rough * style.texture)
    layout = canvas.field(canvas.log_uniform(12, 50), canvas.uniform(3, 6), stretch=5)
    blocks = (layout - canvas.uniform(0.5, 2)).clamp(0, 1) * cover  # they thin out, with no edge
    gaps = inside(distance(-layout - canvas.uniform(0.7, 2.5))) * cover
    canvas.shift(-gaps * canvas.uniform(2, 6))
    canvas.seen += blocks * canvas.uniform(2, 8)
    canvas.scatterers += (cover + 8 * blocks) * canvas.log_uniform(1.5e-3, 1e-2)
    return cover


def _road(canvas: Canvas, style: Style) -> None:
    """A road, canal or dyke, sometimes with a bright bank on one side."""
    offset = distance(canvas.line(canvas.log_uniform(1, 40) * canvas.chance(0.7)))
    width = canvas.log_uniform(1.5, 16) / canvas.squeeze.sqrt()
    present = canvas.chance(0.5 * style.clutter * (0.2 + 0.8 * canvas.busy))
    level, wide = canvas.sign(0.25) * canvas.log_uniform(2, 15), present * (width >= THIN)
    canvas.stripe(offset, width, level * (present - wide))
    canvas.paint(band(offset, width) * wide, level, _texture(canvas, style, 1.5))
    bank, breadth = canvas.chance(0.3) * wide, canvas.uniform(1, 4)
    beside = offset - (width + breadth) / 2
    canvas.shift(torch.zeros_like(bank), band(beside, breadth) * bank * canvas.uniform(2, 6))
    canvas.scatterers += band(beside, breadth) * bank * canvas.uniform(-0.1, 0.1).clamp_min(0)


def _water(canvas: Canvas, style: Style) -> Tensor:
    """A sea, lakes or a river: dark, with unlabelled swell, wind and ghosts. Gives its cover."""
    shapes = canvas.field(canvas.log_uniform(8, 300), canvas.uniform(2.6, 5), stretch=3)
    coast = distance(canvas.line(canvas.log_uniform(3, 50)))
    lakes = distance(shapes - canvas.uniform(0.2, 2))
    river = canvas.log_uniform(3, 25) * torch.exp(0.3 * shapes) - coast.abs()
    kind = canvas.uniform()
    depth = torch.where(kind < 0.45, coast, torch.where(kind < 0.8, lakes, river))
    present = canvas.chance(0.4)
    shore = torch.exp(-depth.abs() / canvas.uniform(1, 5)) * canvas.chance(0.3)
    canvas.seen += shore * canvas.uniform(0, 6) * present
    wind = canvas.field(canvas.log_uniform(30, 300), 3.5, stretch=8) * canvas.uniform(0, 1.5)
    ambiguities = (canvas.field(canvas.log_uniform(6, 30), 4, stretch=8) - 2.2).clamp_min(0)
    waves = _texture(canvas, style, 1.2) + wind + ambiguities * canvas.uniform(-8, 8).clamp_min(0)
    cover, soft = inside(depth) * present, inside(depth, canvas.log_uniform(1, 5)) * present
    canvas.paint(cover, -canvas.log_uniform(3.5, 22), waves, soft)
    canvas.scatterers += cover * canvas.log_uniform(1e-6, 1e-4)
    return cover


def _buildings(canvas: Canvas, style: Style, town: Tensor) -> Tensor:
    """Bright rectangles, some with shadows: houses in a town, else barns and ships."""
    angle, pitch = canvas.uniform(0, math.pi) * canvas.chance(0.8), canvas.log_uniform(14, 80)
    x, y = canvas.x + canvas.uniform(0, 80), canvas.y / canvas.squeeze + canvas.uniform(0, 80)
    axes = (x * angle.cos() + y * angle.sin()) / pitch, (y * angle.cos() - x * angle.sin()) / pitch
    lot, shape = _lot(axes[0].floor(), axes[1].floor(), LOTS), (LOTS, 1)
    offsets, halves = [], []
    for axis in axes:
        half = 2 * (0.2 * pitch) ** canvas.uniform(shape=shape)
        middle = pitch / 2 + (pitch / 2 - half - 1) * canvas.uniform(-1, 1, shape)
        offsets.append((axis - axis.floor()) * pitch - look_up(middle, lot))
        halves.append(look_up(half, lot))
    scattered = canvas.chance(0.3 * style.clutter) * (pitch / 160) ** 2
    fleet = canvas.chance(style.ships) * (1 - town) if style.ships else 0
    scattered = scattered + fleet * (pitch / 130) ** 2
    density = torch.lerp(scattered, canvas.uniform(-0.5, 0.9), town)
    present = look_up(canvas.uniform(shape=shape), lot) < density

    def cover(shift: Tensor | float) -> Tensor:
        depth = torch.minimum(halves[0] - (offsets[0] - shift).abs(), halves[1] - offsets[1].abs())
        return inside(depth, 0.5) * present

    roof = cover(0)
    shadow = cover(halves[0] * canvas.uniform(-1, 1) * canvas.chance(0.5)) * (1 - roof) * town
    glare = look_up(canvas.log_uniform(4, 40, shape) * canvas.uniform(0.5, 1.1), lot)
    step = roof * (glare + fleet * (28 - 0.7 * glare)) - shadow * canvas.uniform(4, 12)
    canvas.shift(step, step + roof * _texture(canvas, style, 4))
    canvas.scatterers *= 1 - roof
    return roof + shadow


def _points(canvas: Canvas) -> Tensor:
    """The intensity of point targets, from 7 to some 35 dB above the clutter."""
    pixels = (canvas.size, canvas.size)
    present = canvas.uniform(shape=pixels) < canvas.scatterers
    excess = (-torch.log1p(-canvas.uniform(shape=pixels))).clamp_max(6) * canvas.uniform(2, 4.5)
    return present * 10 ** ((canvas.seen + 7 + excess) / 10)
