"""Batches from images that carry their own speckle, which resampling would spoil."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sar_edges.datasets import Sample
from sar_edges.datasets.reading import MAX_RASTER_PIXELS
from sar_edges.errors import InputError, ScaleError
from sar_edges.training.batches import BatchSource
from sar_edges.training.recipe import Recipe

Layers = tuple[np.ndarray, np.ndarray, np.ndarray]  # amplitude, validity and label, each (H, W)


class Speckled(BatchSource):
    """Crops, mirrors and quarter turns: each pixel of a batch is a pixel of an image."""

    def read(self, index: int) -> Layers:
        """One whole image."""
        raise NotImplementedError

    def load(self, draw: int) -> tuple[Tensor, Tensor, Tensor]:
        random = self.random(draw)
        crops = [self._cut(self.read(index), random) for index in self.chosen(draw)]
        size = np.max([crop.shape[1:] for crop in crops], axis=0).clip(self.recipe.data.crop)
        stacked = np.zeros((3, len(crops), 1, *size), np.float32)
        for index, crop in enumerate(crops):
            stacked[:, index, 0, : crop.shape[1], : crop.shape[2]] = crop
        amplitude, valid, labels = torch.from_numpy(stacked)
        return amplitude, valid > 0, labels.masked_fill_(valid == 0, -1)

    def _cut(self, layers: Layers, random: np.random.Generator) -> np.ndarray:
        augment, shape = self.recipe.augment, np.array(layers[0].shape)
        size = np.minimum(shape, self.recipe.data.crop or shape)
        top, left = random.integers(shape - size + 1)
        crop = np.stack([layer[top : top + size[0], left : left + size[1]] for layer in layers])
        turned = np.rot90(crop, int(random.integers(augment.angles)) * 4 // augment.angles, (1, 2))
        return turned[..., ::-1] if augment.flip and random.integers(2) else turned


class StoredSets(Speckled):
    """The sets that `simulate` writes, streamed from disk."""

    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        from sar_edges.simulation.sets import read_set  # loads HDF5

        super().__init__(recipe, device)
        data = recipe.data
        self.samples = [each for source in data.sources for each in read_set(source, data.split)]
        self.count, self.workers = len(self.samples), data.workers

    def read(self, index: int) -> Layers:
        amplitude, label = self.samples[index].read(self.recipe.labels)
        return amplitude, np.ones(amplitude.shape, bool), label


class Rasters(Speckled):
    """Labelled SAR rasters, read as `detect` reads them and kept in the host's memory.

    A raster counts as one sample for each crop's worth of its area, so that every pixel is seen
    about once an epoch.
    """

    def __init__(self, recipe: Recipe, device: torch.device, samples: list[Sample]) -> None:
        super().__init__(recipe, device)
        self.images: list[Layers] = []
        for layers in map(self._read_raster, samples):
            area = layers[0].size
            self.images += [layers] * max(1, area // (recipe.data.crop**2 or area))
        self.count = len(self.images)

    def read(self, index: int) -> Layers:
        return self.images[index]

    def _read_raster(self, sample: Sample) -> Layers:
        from sar_edges.scenes import ReadOptions, open_scene  # loads GDAL

        if not isinstance(sample.image, Path):
            raise InputError(f"{sample.image} is packed; SAR rasters train from their folder")
        try:
            opened = open_scene(str(sample.image), ReadOptions(scale=self.recipe.data.scale))
        except ScaleError as error:
            raise ScaleError(f"{error} (in a recipe, that is data.scale)") from error
        with opened as scene:
            if scene.shape[0] * scene.shape[1] > MAX_RASTER_PIXELS:
                raise InputError(
                    f"{sample.image} has over {MAX_RASTER_PIXELS:,} pixels; "
                    "cut out the parts that are labelled"
                )
            label = self.recipe.labels.apply(sample.read_annotations(tuple(scene.shape)))
            amplitude, valid = scene.read(scene.window)
        return amplitude[0], valid, label
