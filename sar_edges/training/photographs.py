"""Batches from photographs: cropped, re-toned and given fresh speckle, all on the device."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from sar_edges.datasets import LUMA, Sample
from sar_edges.simulation.speckle import add_speckle
from sar_edges.speckle import SENSORS
from sar_edges.training.batches import Batch, BatchSource, log_uniform, upload
from sar_edges.training.crops import (
    PackedImages,
    Views,
    choose_views,
    cut_pixels,
    draw_labels,
    trace,
)
from sar_edges.training.recipe import Augment, Recipe

# On a GPU, launching the kernels costs more than running them, so batches are cut in groups.
GROUP_PIXELS = 1 << 23
HOLE_SHARES = (0.15, 0.35)  # of a crop's height, and of its width


class Photographs(BatchSource):
    """A set within `data.memory` lives on the device. A larger one streams, to the same batches."""

    def __init__(
        self, recipe: Recipe, device: torch.device, samples: list[Sample], optical: bool
    ) -> None:
        super().__init__(recipe, device)
        self.samples, self.count, self.optical = samples, len(samples), optical
        data = recipe.data
        grouped = data.crop and device.type == "cuda"
        self.group = max(1, GROUP_PIXELS // (data.batch * data.crop**2)) if grouped else 1
        self.packed: PackedImages | None = None
        probe = samples[:: -(-self.count // 8)]
        probed = PackedImages.of([self._read(sample) for sample in probe])
        size = (probed.pixels.nbytes + probed.strokes.nbytes) * self.count / len(probe)
        if size > data.memory * 2**30:
            self.workers = data.workers
            return
        with ThreadPoolExecutor(max(1, data.workers)) as pool:
            self.packed = PackedImages.of(list(pool.map(self._read, samples))).to(device)

    def batches(self, draws: Iterable[int], start_method: str | None = None) -> Iterator[Batch]:
        if self.packed is None:
            yield from super().batches(draws, start_method)
            return
        remaining = iter(draws)
        while group := list(islice(remaining, self.group)):
            yield from self._cut(self.packed, {draw: self.chosen(draw) for draw in group})

    def load(self, draw: int) -> PackedImages:
        return PackedImages.of([self._read(self.samples[index]) for index in self.chosen(draw)])

    def finish(self, loaded: PackedImages, draw: int) -> Batch:
        return next(self._cut(loaded.to(self.device), {draw: list(range(len(loaded.sizes)))}))

    def _read(self, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
        image, label = sample.read(self.recipe.labels)
        return image, trace(label)

    def _cut(self, packed: PackedImages, images_by_draw: dict[int, list[int]]) -> Iterator[Batch]:
        data, augment = self.recipe.data, self.recipe.augment
        randoms = [self.random(draw) for draw in images_by_draw]
        views = Views.joined([
            choose_views(packed, images, data.crop, augment, random)
            for images, random in zip(images_by_draw.values(), randoms, strict=True)
        ])  # fmt: skip
        tones = np.vstack([_choose_tones(augment, data.batch, random) for random in randoms])
        factors, weights = upload(tones, self.device)[..., None, None].split([7, 3], 1)
        photograph, valid = cut_pixels(packed, views)
        if augment.trim:
            trims = np.vstack(
                [random.integers(0, augment.trim + 1, (data.batch, 2)) for random in randoms]
            )
            valid &= _untrimmed(upload(trims, self.device), views)
        labels = draw_labels(packed, views).masked_fill_(~valid, -1)
        if augment.holes:
            boxes = np.vstack([_choose_holes(augment, data.batch, random) for random in randoms])
            holes = _within(upload(boxes, self.device), views) & valid
            valid, labels = valid & ~holes, labels.masked_fill_(holes, 0)
        photograph = _retone(photograph, augment, factors).mul_(valid)
        clean = (photograph * weights).sum(1, keepdim=True)
        shown = photograph if data.colour else clean
        for index, random in enumerate(randoms):
            own = slice(index * data.batch, (index + 1) * data.batch)
            image = shown[own] if self.optical else self._speckled(clean[own], random)
            yield Batch(image, valid[own], labels[own], clean[own], shown[own])

    def _speckled(self, clean: Tensor, random: np.random.Generator) -> Tensor:
        speckle = self.recipe.speckle
        looks = float(log_uniform(random, speckle.looks[0], speckle.looks[1], 1)[0])
        generator = torch.Generator(self.device).manual_seed(int(random.integers(2**63)))
        return add_speckle(clean, looks, SENSORS[random.choice(speckle.sensors)], generator)


def _untrimmed(trims: Tensor, views: Views) -> Tensor:
    """Masks without some last rows and columns, as when an image is padded to a network's grid."""
    rows, columns = trims[..., None, None].split(1, 1)
    down, across = (
        torch.arange(n, 0, -1, device=trims.device) for n in (views.height, views.width)
    )
    return (down[:, None] > rows) & (across > columns)


def _choose_holes(augment: Augment, count: int, random: np.random.Generator) -> np.ndarray:
    """Rows of a centre and half-sides, as shares of a crop's height and width. Some are empty."""
    halves = random.uniform(*HOLE_SHARES, (count, 2)) / 2
    present = random.random((count, 1)) < augment.holes
    return np.column_stack([random.random((count, 2)), halves * present])


def _within(boxes: Tensor, views: Views) -> Tensor:
    row, column, half_height, half_width = boxes[..., None, None].split(1, 1)
    down, across = (
        torch.linspace(0, 1, n, device=boxes.device) for n in (views.height, views.width)
    )
    return ((down[:, None] - row).abs() < half_height) & ((across - column).abs() < half_width)


def _choose_tones(augment: Augment, count: int, random: np.random.Generator) -> np.ndarray:
    """Rows of gamma, saturation, contrast and brightness, then of R, G and B's flags and weights.

    A flagged colour is inverted, and the weights make grey.
    """
    gammas = log_uniform(random, 1 / augment.gamma, augment.gamma, count)
    spreads = augment.saturation, augment.contrast, augment.brightness
    factors = 1 + spreads * random.uniform(-1, 1, (count, 3))
    weights = LUMA + augment.mixing * (random.dirichlet(np.ones(3), count) - LUMA)
    # Drawn only when asked for, so that the other recipes' batches stay as they are.
    inverted = random.random((count, 3)) < augment.negatives if augment.negatives else 0 * weights
    return np.column_stack([gammas, factors, inverted, weights])


def _retone(rgb: Tensor, augment: Augment, factors: Tensor) -> Tensor:
    gamma, saturation, contrast, brightness, inverted = factors.split([1, 1, 1, 1, 3], 1)
    if augment.negatives:
        rgb.mul_(1 - 2 * inverted).add_(255 * inverted).clamp_min_(0)
    if augment.gamma != 1:
        rgb.div_(255).clamp_min_(1e-12).log_().mul_(gamma).exp_().mul_(255)  # faster than `pow`
    if augment.saturation:
        rgb.lerp_(rgb.mean(1, keepdim=True), 1 - saturation)
    if augment.contrast:
        mean = rgb.mean((1, 2, 3), keepdim=True)
        rgb.sub_(mean).mul_(contrast).add_(mean)
    if augment.brightness:
        rgb.mul_(brightness)
    return rgb.clamp_(0, 255)
