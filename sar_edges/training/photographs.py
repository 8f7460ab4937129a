"""Batches from photographs: cropped, re-toned and given fresh speckle, all on the device."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from sar_edges.datasets import LUMA, Sample
from sar_edges.simulation.speckle import add_speckle
from sar_edges.speckle import SENSORS
from sar_edges.training.batches import Batch, Source, log_uniform, upload
from sar_edges.training.crops import Album, choose_views, cut_pixels, draw_labels, trace
from sar_edges.training.recipe import Augment, Recipe


class Photographs(Source):
    """A set within `data.memory` lives on the device. A larger one streams, to the same batches."""

    def __init__(
        self, recipe: Recipe, device: torch.device, samples: list[Sample], optical: bool
    ) -> None:
        super().__init__(recipe, device)
        self.samples, self.count, self.optical = samples, len(samples), optical
        self.album: Album | None = None
        probe = samples[:: -(-self.count // 8)]
        probed = Album.of([self._read(sample) for sample in probe])
        size = (probed.pixels.nbytes + probed.strokes.nbytes) * self.count / len(probe)
        if size > recipe.data.memory * 2**30:
            self.workers = recipe.data.workers
            return
        with ThreadPoolExecutor(max(1, recipe.data.workers)) as pool:
            self.album = Album.of(list(pool.map(self._read, samples))).to(device)

    def _read(self, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
        image, label = sample.read(self.recipe.labels)
        return image, trace(label)

    def load(self, draw: int) -> Album | None:
        if self.album:
            return None
        return Album.of([self._read(self.samples[index]) for index in self.chosen(draw)])

    def finish(self, loaded: Album, draw: int) -> Batch:
        data, augment, random = self.recipe.data, self.recipe.augment, self.random(draw)
        album = self.album or loaded.to(self.device)
        images = self.chosen(draw) if self.album else list(range(data.batch))
        views = choose_views(album, images, data.crop, augment, random)
        photograph, valid = cut_pixels(album, views)
        labels = draw_labels(album, views).masked_fill_(~valid, -1)
        photograph = retone(photograph, augment, random).mul_(valid)
        clean = mix_to_grey(photograph, augment.mixing, random)
        shown = photograph if data.colour else clean
        image = shown if self.optical else self._speckled(clean, random)
        return Batch(image, valid, labels, clean, shown)

    def _speckled(self, clean: Tensor, random: np.random.Generator) -> Tensor:
        speckle = self.recipe.speckle
        looks = float(log_uniform(random, speckle.looks[0], speckle.looks[1], 1)[0])
        generator = torch.Generator(self.device).manual_seed(int(random.integers(2**63)))
        return add_speckle(clean, looks, SENSORS[random.choice(speckle.sensors)], generator)


def retone(rgb: Tensor, augment: Augment, random: np.random.Generator) -> Tensor:
    """Jitter each crop's gamma, saturation, contrast and brightness, within 0..255."""
    spreads = np.array([[augment.saturation], [augment.contrast], [augment.brightness]])
    if not spreads.any() and augment.gamma == 1:
        return rgb
    factors = 1 + spreads * random.uniform(-1, 1, (3, len(rgb)))
    gammas = log_uniform(random, 1 / augment.gamma, augment.gamma, len(rgb))
    table = upload(np.vstack([factors, gammas]), rgb.device)
    saturation, contrast, brightness, gamma = table[..., None, None, None]
    if augment.gamma != 1:
        rgb = rgb.div_(255).pow_(gamma).mul_(255)
    if augment.saturation:
        rgb = torch.lerp(rgb.mean(1, keepdim=True), rgb, saturation)
    if augment.contrast:
        rgb = torch.lerp(rgb.mean((1, 2, 3), keepdim=True), rgb, contrast)
    return rgb.mul_(brightness).clamp_(0, 255)


def mix_to_grey(rgb: Tensor, mixing: float, random: np.random.Generator) -> Tensor:
    """Luminance, its weights moved by the share `mixing` towards random ones."""
    weights = (1 - mixing) * np.array(LUMA) + mixing * random.dirichlet(np.ones(3), len(rgb))
    return (rgb * upload(weights, rgb.device)[..., None, None]).sum(1, keepdim=True)
