"""Batches from a user's labelled SAR rasters, read as `detect` reads them."""

from itertools import product
from pathlib import Path

import numpy as np
import torch

from sar_edges.datasets import Sample
from sar_edges.datasets.annotations import on_valid_pixels
from sar_edges.datasets.reading import MAX_RASTER_PIXELS
from sar_edges.errors import InputError, ScaleError
from sar_edges.training.recipe import Recipe
from sar_edges.training.speckled import Layers, Speckled

HELD_SHARE = 0.25  # of a lone raster's edge pixels
SMALLEST_PART = 32  # rows or columns
TILE = 512  # the largest side that is validated at once


class Rasters(Speckled):
    """Rasters kept in the host's memory.

    For training, a raster counts as one sample for each crop's worth of its labelled area, so that
    every labelled pixel is seen about once an epoch. For validation it is cut into tiles. A raster
    in `divided` gives only its part for the recipe's split, fit or holdout.
    """

    def __init__(
        self, recipe: Recipe, device: torch.device, samples: list[Sample], divided: list[Sample]
    ) -> None:
        super().__init__(recipe, device)
        self.images: list[Layers] = []
        for sample in samples:
            layers = self._read_raster(sample)
            if sample in divided:
                layers = self._own_part(layers, sample)
            if recipe.is_for_validation:
                self.images += [tile for tile in _tiles(layers) if (tile[2] >= 0).any()]
            elif area := int(np.count_nonzero(layers[2] >= 0)):
                self.images += [layers] * max(1, area // (recipe.data.crop**2 or area))
        self.count = len(self.images)
        if not any((label > 0).any() for _, _, label in self.images):
            raise InputError(
                f"the labels of the {recipe.data.split} split, such as {samples[0].label}, hold no "
                "edge on valid pixels; check that they belong to these images"
            )

    def read(self, index: int) -> Layers:
        return self.images[index]

    def _own_part(self, layers: Layers, sample: Sample) -> Layers:
        axis, cut = _place_of_cut(layers[2] > 0, sample)
        name, last = ("rows", "columns")[axis], layers[2].shape[axis] - 1
        self.notes = [f"Holding out {name} {cut} to {last} of {sample.image} for validation"]
        own = slice(cut, None) if self.recipe.is_for_validation else slice(cut)
        return _part(layers, (slice(None), own) if axis else (own, slice(None)))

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
            annotations = sample.read_annotations(tuple(scene.shape))
            amplitude, valid = scene.read(scene.window)
        return amplitude[0], valid, self.recipe.labels.apply(on_valid_pixels(annotations, valid))


def _place_of_cut(edges: np.ndarray, sample: Sample) -> tuple[int, int]:
    """The axis along which the edges spread most, and where their last quarter starts on it."""
    places = np.nonzero(edges)
    if len(places[0]):
        axis = int(np.argmax([each.std() for each in places]))
        cut = int(np.quantile(places[axis], 1 - HELD_SHARE))
        cut = min(cut, edges.shape[axis] - SMALLEST_PART)
        if cut >= SMALLEST_PART and places[axis].min() < cut:
            return axis, cut
    raise InputError(
        f"{sample.image} is too small, or has too few labelled edges, to hold a part out for "
        "validation; label more of it, or set validation.times = 0"
    )


def _tiles(layers: Layers) -> list[Layers]:
    """Tiles of nearly one size."""
    ends = [np.linspace(0, n, -(-n // TILE) + 1).astype(int) for n in layers[0].shape]
    rows, columns = (list(map(slice, each[:-1], each[1:])) for each in ends)
    return [_part(layers, place) for place in product(rows, columns)]


def _part(layers: Layers, place: tuple[slice, slice]) -> Layers:
    amplitude, valid, label = layers
    return amplitude[place], valid[place], label[place]
