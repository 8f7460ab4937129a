"""Cutting a whole batch of turned, mirrored and scaled crops at once, on any device.

Pixels are interpolated. Labels cannot be, as their lines would blur or break: they are kept as
strokes between neighbouring pixels, which are moved and drawn again.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sar_edges.training.batches import log_uniform, upload
from sar_edges.training.recipe import Augment

CELL = 16  # strokes are sorted by cells of this side, so that a crop need not look at them all
IGNORED = 1e-6  # stands for an ignored pixel while drawing: above the background, below any edge


class PackedImages(NamedTuple):
    """Images of any sizes, laid end to end. The last three fields stay on the host."""

    pixels: Tensor  # one int32 a pixel, holding the bytes R, G, B and a spare
    strokes: Tensor  # rows of x, y, dx, dy, the label at (x, y), and the label along the stroke
    sizes: np.ndarray  # each image's width and height
    starts: np.ndarray  # each image's first pixel
    cells: list[np.ndarray]  # each image's grid of first strokes, with a column for the rows' ends

    @classmethod
    def of(cls, pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> "PackedImages":
        """From uint8 RGB images, each with its `trace`d label."""
        sizes = np.array([image.shape[1::-1] for image, _ in pairs])
        starts = np.cumsum([0, *sizes.prod(1)])
        pixels = np.zeros((starts[-1], 4), np.uint8)
        cells, first = [], 0
        for (image, strokes), start, end in zip(pairs, starts, starts[1:], strict=False):
            for channel in range(3):
                pixels[start:end, channel] = image[..., channel].ravel()
            rows, columns = (np.arange(0, side + CELL, CELL) for side in image.shape[:2])
            corners = _cell_of(columns, rows[:, None])
            cells.append(first + np.searchsorted(_cell_of(*strokes.T[:2].astype(int)), corners))
            first += len(strokes)
        return cls(
            torch.from_numpy(pixels.view(np.int32).ravel()),
            torch.from_numpy(np.concatenate([strokes for _, strokes in pairs])),
            sizes,
            starts[:-1],
            cells,
        )

    def to(self, device: torch.device) -> "PackedImages":
        """The same images with their pixels and strokes on a device."""
        return self._replace(
            pixels=self.pixels.to(device, non_blocking=True),
            strokes=self.strokes.to(device, non_blocking=True),
        )


class Views(NamedTuple):
    """Pixel (u, v) of crop i shows the point `origins[i] + axes[i] @ (u, v)` of `images[i]`."""

    images: list[int]
    origins: np.ndarray
    axes: np.ndarray
    width: int
    height: int

    @classmethod
    def joined(cls, parts: Sequence["Views"]) -> "Views":
        """Views of one size, as one."""
        return parts[0]._replace(
            images=[image for part in parts for image in part.images],
            origins=np.vstack([part.origins for part in parts]),
            axes=np.vstack([part.axes for part in parts]),
        )


def trace(label: np.ndarray) -> np.ndarray:
    """A label's strokes, cell by cell. Every marked pixel starts at least one."""
    padded = np.pad(np.where(label < 0, np.float32(IGNORED), label), 1)
    y, x = np.divmod(np.flatnonzero(label != 0), label.shape[1])
    order = _cell_of(x, y).argsort(kind="stable")
    x, y = x[order], y[order]
    steps = np.array([(0, 0), (1, 0), (0, 1), (1, 1), (-1, 1), (-1, 0)])
    around = padded[y + 1 + steps[:, 1:], x + 1 + steps[:, :1]]
    links = np.minimum(around[0], around)
    # A diagonal is needed only where no path round its corner is as strong.
    links[3] *= links[3] > np.maximum(links[1], links[2])
    links[4] *= links[4] > np.maximum(links[5], links[2])
    links[0] *= ~links[1:5].any(0)
    point, step = np.nonzero(links[:5].T)
    columns = [x[point], y[point], *steps[step].T, around[0, point], links[step, point]]
    return np.stack(columns, axis=1, dtype=np.float32)


def _cell_of(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return (y // CELL << 32) + x // CELL


def choose_views(
    packed: PackedImages,
    images: list[int],
    crop: int,
    augment: Augment,
    random: np.random.Generator,
) -> Views:
    """A random square view of each image or, with `crop` 0, a view of all of it."""
    count, sizes = len(images), packed.sizes[images]
    angle = random.integers(augment.angles, size=count) * (2 * math.pi / augment.angles)
    if augment.tilt:
        angle += np.radians(random.uniform(-augment.tilt, augment.tilt, count))
    cos, sin = np.cos(angle).round(9), np.sin(angle).round(9)
    stretch = np.sqrt(log_uniform(random, 1 / augment.aspect, augment.aspect, count))
    scale = log_uniform(random, augment.scales[0], augment.scales[1], count)
    zoom = np.stack([scale * stretch, scale / stretch], 1)
    mirror = random.choice([1, -1 if augment.flip else 1], count)
    turn = np.array([[cos * mirror, -sin], [sin * mirror, cos]]).transpose(2, 0, 1)
    axes = turn / zoom[:, None]

    sideways = (abs(sin) > abs(cos))[:, None]
    whole = (np.where(sideways, sizes[:, ::-1], sizes) * zoom).max(0).round().clip(1)
    size = np.array([crop, crop]) if crop else whole
    covered = np.where(sideways, (size / zoom)[:, ::-1], size / zoom)
    centres = (sizes - 1) / 2 + (random.random((count, 2)) - 0.5) * (sizes - covered).clip(0)
    origins = np.floor(centres - axes @ ((size - 1) / 2) + 0.5)
    return Views(images, origins, axes, int(size[0]), int(size[1]))


def cut_pixels(packed: PackedImages, views: Views) -> tuple[Tensor, Tensor]:
    """Float RGB crops, (B, 3, H, W), and which of their pixels lie inside the image."""
    device = packed.pixels.device
    table = np.hstack([views.origins, views.axes.reshape(-1, 4), packed.sizes[views.images] - 1])
    x0, y0, xu, xv, yu, yv, last_x, last_y = upload(table, device).T[..., None, None]
    starts = upload(packed.starts[views.images], device, torch.int64)[:, None, None]
    u = torch.arange(views.width, device=device)
    v = torch.arange(views.height, device=device)[:, None]
    x, y = (x0 + xu * u) + xv * v, (y0 + yu * u) + yv * v
    inner_x, inner_y = x.clamp_min(0).minimum(last_x), y.clamp_min(0).minimum(last_y)
    valid = ((x - inner_x).abs_() <= 0.5) & ((y - inner_y).abs_() <= 0.5)

    def colours(places: Tensor) -> Tensor:
        words = packed.pixels.index_select(0, places.flatten()).view(*places.shape, 1)
        return words.view(torch.uint8).permute(0, 3, 1, 2)[:, :3].contiguous().float()

    widths = last_x.long() + 1
    upper_left = starts + inner_y.long() * widths + inner_x.long()
    if (views.axes == views.axes.round()).all():
        return colours(upper_left), valid[:, None]
    across, down = inner_x.frac()[:, None], inner_y.frac()[:, None]
    right, below = inner_x < last_x, (inner_y < last_y) * widths
    upper, lower = (
        colours(left).lerp_(colours(left + right), across)
        for left in (upper_left, upper_left + below)
    )
    return upper.lerp_(lower, down), valid[:, None]


def draw_labels(packed: PackedImages, views: Views) -> Tensor:
    """The crops' labels, (B, 1, H, W): lines as thin, whole and strong as they were."""
    device, width, height = packed.strokes.device, views.width, views.height
    strokes, owners = _strokes_in_view(packed, views)
    inverse = np.linalg.inv(views.axes)
    table = upload(np.hstack([views.origins, inverse[:, :, 0], inverse[:, :, 1]]), device)
    origin, per_x, per_y = table.index_select(0, owners).T.contiguous().split(2)
    x, y, dx, dy, value, link = strokes.T.contiguous()
    exact = (x - origin[0]) * per_x + (y - origin[1]) * per_y + 0.5
    start = exact.floor()
    run = (exact + dx * per_x + dy * per_y).floor_() - start

    # Bresenham's line from each start to its end, which is the start of another stroke.
    length = torch.maximum(*run.abs()).clamp_min_(1)
    longest = math.ceil(abs(inverse).sum(2).max() - 1e-6)
    size = upload(np.array([[width], [height]]), device)
    canvas = torch.zeros(len(views.images) * height * width, device=device)
    for step in range(longest):
        point = start + (run * (step / length).clamp_max_(1)).round_() if step else start
        # Points outside are drawn as 0. Wrapped round, they do not all contend for one pixel.
        wrapped = point.remainder(size)
        inside = torch.logical_and(*(wrapped == point))
        column, row = wrapped.long()
        places = (owners * height + row) * width + column
        canvas.scatter_reduce_(0, places, (link if step else value) * inside, "amax")
    return canvas.masked_fill_(canvas == IGNORED, -1).view(-1, 1, height, width)


def _strokes_in_view(packed: PackedImages, views: Views) -> tuple[Tensor, Tensor]:
    """The strokes of the cells that each view spans, and the view that each belongs to."""
    spans = views.axes * (views.width, views.height)
    spare = 2 + abs(views.axes).max()
    lows = (views.origins + spans.clip(max=0).sum(2) - spare).clip(0).astype(int) // CELL
    highs = (views.origins + spans.clip(min=0).sum(2) + spare).astype(int) // CELL + 1
    runs = [
        packed.cells[image][top:bottom].take([left, right], axis=1, mode="clip")
        for image, (left, top), (right, bottom) in zip(views.images, lows, highs, strict=True)
    ]
    firsts, ends = np.vstack(runs).T
    counts, owners = ends - firsts, np.repeat(np.arange(len(runs)), [len(run) for run in runs])
    total, device = int(counts.sum()), packed.strokes.device
    table = upload(np.stack([counts, ends - counts.cumsum(), owners]), device, torch.int64)
    run_of = torch.repeat_interleave(table[0], output_size=total)
    rows = torch.arange(total, device=device) + table[1].index_select(0, run_of)
    return packed.strokes.index_select(0, rows), table[2].index_select(0, run_of)
