"""Batches from images that carry their own speckle, which resampling would spoil."""

import numpy as np
import torch
from torch import Tensor

from sar_edges.training.batches import BatchSource
from sar_edges.training.recipe import Recipe

Layers = tuple[np.ndarray, np.ndarray, np.ndarray]  # amplitude, validity and label, each (H, W)
TRIES = 1000  # to find a crop with labels, where little of an image has them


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
        for _ in range(TRIES):
            top, left = random.integers(shape - size + 1)
            place = np.s_[top : top + size[0], left : left + size[1]]
            if (layers[2][place] >= 0).any():
                break
        crop = np.stack([layer[place] for layer in layers])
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
