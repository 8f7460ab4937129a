"""Opening the training and validation data that a recipe names."""

import os
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import torch

from sar_edges.datasets import Sample, list_samples
from sar_edges.errors import InputError, RecipeError
from sar_edges.simulation.scenes import SceneSampler
from sar_edges.training.batches import Batch, BatchSource
from sar_edges.training.classes import Classes
from sar_edges.training.photographs import Photographs
from sar_edges.training.recipe import Augment, Recipe
from sar_edges.training.speckled import Rasters, StoredSets

VALIDATION_SEED = 2**31  # no recipe's own, and the same for all, so that runs compare


class Scenes(BatchSource):
    """Procedural scenes, made and speckled on the device."""

    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        super().__init__(recipe, device)
        self.sampler = SceneSampler(recipe.data.crop, device, recipe.seed, **recipe.scenes)
        self.ahead = self.sampler.round

    def finish(self, loaded: Any, draw: int) -> Batch:
        amplitude, valid, labels, whitened = self.sampler.batch(draw, self.recipe.data.batch)
        return Batch(amplitude, valid.bool(), labels, whitened=whitened)


def open_source(recipe: Recipe, device: torch.device, optical: bool) -> BatchSource:
    """The recipe's data, for an optical model or a SAR one."""
    kind = recipe.data.kind
    if optical != (kind == "classes") and kind != "photographs":
        wanted = "a SAR" if optical else "the optical"
        raise RecipeError(f'data.kind = "{kind}" needs {wanted} model.front_end')
    if kind == "scenes":
        return Scenes(recipe, device)
    if kind == "classes":
        return Classes(recipe, device, recipe.data.sources[0], recipe.seed != VALIDATION_SEED)
    if kind == "rasters":
        return Rasters(recipe, device, labelled_samples(recipe))
    if kind == "speckled":
        return StoredSets(recipe, device)
    return Photographs(recipe, device, labelled_samples(recipe), optical)


def for_validation(recipe: Recipe) -> Recipe:
    """The recipe whose data are the validation set: held out, seeded apart and not augmented."""
    sources = recipe.validation.sources or recipe.data.sources[:1]
    whole = {"crop": 0, "batch": 1} if recipe.validation.measure == "ods" else {}
    data = recipe.data.model_copy(
        update={"sources": sources, "split": recipe.validation.split, **whole}
    )
    changes = {
        "data": data,
        "scenes": recipe.scenes | {"stacks": 0},
        "seed": VALIDATION_SEED,
        "augment": Augment(flip=False),
    }
    return recipe.model_copy(update=changes)


def labelled_samples(recipe: Recipe) -> list[Sample]:
    """The samples of all the recipe's sources. An image with no label is an error."""
    data = recipe.data
    samples = [
        sample
        for source in data.sources
        for sample in list_samples(source, data.split, data.modality)
        if not (data.exclude and _is_excluded(sample, source, data.exclude))
    ]
    if not samples:
        raise RecipeError(f"data.exclude leaves no image of the {data.split} split")
    if missing := [sample.image for sample in samples if sample.label is None]:
        raise InputError(
            f"{len(missing)} of {len(samples)} images have no label, such as {missing[0]}; "
            "each needs one of the same name in a folder called labels"
        )
    return samples


def _is_excluded(sample: Sample, source: str, patterns: list[str]) -> bool:
    if not isinstance(sample.image, Path):
        raise RecipeError(f"the pack {source} has no folders to leave out; set data.exclude = []")
    folders = Path(os.path.relpath(sample.image.parent, source)).parts
    return any(fnmatch(folder, pattern) for folder in folders for pattern in patterns)
