"""Batches from an ImageNet-style folder, for pre-training a trunk as a classifier."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from sar_edges.datasets import read_image
from sar_edges.datasets.layouts import find_files
from sar_edges.errors import InputError
from sar_edges.training.batches import Batch, BatchSource, log_uniform
from sar_edges.training.recipe import Recipe

LEAST_AREA = 0.08  # of a random crop, as a share of the image
CENTRE = 224 / 256  # the side of a validation crop, as a share of the image's shorter side


def class_names(root: str | Path) -> list[str]:
    """The classes, which are the folders in `root`/train."""
    names = sorted(path.name for path in Path(root).glob("train/[!.]*") if path.is_dir())
    if len(names) < 2:
        raise InputError(f"{root} must hold train/CLASS/ and val/CLASS/ for two classes or more")
    return names


class Classes(BatchSource):
    """Random resized crops of the train folder, or central crops of the val folder."""

    def __init__(self, recipe: Recipe, device: torch.device, root: str, training: bool) -> None:
        super().__init__(recipe, device)
        self.training, self.workers = training, recipe.data.workers
        split = Path(root, "train" if training else "val")
        self.files = [
            (str(path), number)
            for number, name in enumerate(class_names(root))
            if (split / name).is_dir()
            for path in find_files(split / name)
        ]
        self.count = len(self.files)
        if not self.files:
            raise InputError(f"{split} has no images in folders named after the classes")

    def load(self, draw: int) -> tuple[Tensor, Tensor]:
        random = self.random(draw)
        paths, numbers = zip(*(self.files[index] for index in self.chosen(draw)), strict=True)
        crops = [self._cut(Image.fromarray(read_image(Path(path))), random) for path in paths]
        return torch.from_numpy(np.stack(crops)), torch.tensor(numbers)

    def finish(self, loaded: tuple[Tensor, Tensor], draw: int) -> Batch:
        crops, numbers = (tensor.to(self.device, non_blocking=True) for tensor in loaded)
        image = crops.permute(0, 3, 1, 2).float()
        return Batch(image, torch.ones_like(image[:, :1], dtype=torch.bool), numbers)

    def _cut(self, image: Image.Image, random: np.random.Generator) -> np.ndarray:
        whole = np.array(image.size)
        size, place = np.full(2, whole.min() * CENTRE), np.full(2, 0.5)
        if self.training:
            area = whole.prod() * random.uniform(LEAST_AREA, 1)
            size = np.sqrt(area * log_uniform(random, 3 / 4, 4 / 3, 1) ** [1, -1]).clip(max=whole)
            place = random.random(2)
        corner = (whole - size) * place
        box = (*corner, *(corner + size).clip(max=whole))
        side = self.recipe.data.crop
        crop = np.asarray(image.resize((side, side), Image.Resampling.BILINEAR, box))
        return crop[:, ::-1] if self.recipe.augment.flip and random.integers(2) else crop
