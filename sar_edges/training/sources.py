"""Opening the training and validation data that a recipe names."""

import os
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import torch

from sar_edges.datasets import Sample, list_samples
from sar_edges.datasets.labels import Kind
from sar_edges.datasets.survey import survey_labels
from sar_edges.errors import InputError, RecipeError
from sar_edges.simulation.scenes import SceneSampler
from sar_edges.training.batches import Batch, BatchSource
from sar_edges.training.classes import Classes
from sar_edges.training.photographs import Photographs
from sar_edges.training.rasters import Rasters
from sar_edges.training.recipe import VALIDATION_SEED, Augment, Recipe
from sar_edges.training.speckled import StoredSets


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
        return Classes(recipe, device, recipe.data.sources[0], not recipe.is_for_validation)
    if kind == "speckled":
        return StoredSets(recipe, device)
    samples, divided, notes = [], [], []
    for name in recipe.data.sources:
        is_divided = _is_divided(recipe, name)
        listed = _labelled_samples(recipe, name, "all" if is_divided else recipe.data.split)
        if listed:
            survey = survey_labels(listed, recipe.labels)
            samples += survey.samples
            divided += survey.samples if is_divided else []
            notes.append(f"Reading the labels of {name} as {survey.description}")
    if not samples:
        raise RecipeError(f"data.exclude leaves no image of the {recipe.data.split} split")
    source = (
        Rasters(recipe, device, samples, divided)
        if kind == "rasters"
        else Photographs(recipe, device, samples, optical)
    )
    source.notes, source.label_kind = [*notes, *source.notes], samples[0].reading.kind
    return source


def for_validation(recipe: Recipe, label_kind: Kind | None) -> Recipe:
    """The recipe whose data are the validation set: held out, seeded apart and not augmented."""
    own_sources = recipe.validation.sources
    sources = own_sources or recipe.data.sources[:1]
    whole = {"crop": 0, "batch": 1} if recipe.validates_by_ods else {}
    data = recipe.data.model_copy(
        update={"sources": sources, "split": recipe.validation.split, **whole}
    )
    changes = {
        "data": data,
        "scenes": recipe.scenes | {"stacks": 0},
        "labels": recipe.labels if own_sources else replace(recipe.labels, kind=label_kind),
        "seed": VALIDATION_SEED,
        "augment": Augment(flip=False),
    }
    return recipe.model_copy(update=changes)


def _is_divided(recipe: Recipe, source: str) -> bool:
    """Whether a source is a lone raster, a part of which must serve for validation."""
    data, validation = recipe.data, recipe.validation
    holds_out = validation.times and not validation.sources and validation.split == "holdout"
    return bool(
        data.kind == "rasters"
        and holds_out
        and source == data.sources[0]
        and (data.split == "fit" or recipe.is_for_validation)
        and len(list_samples(source, labels=data.labels or None)) == 1
    )


def _labelled_samples(recipe: Recipe, source: str, split: str) -> list[Sample]:
    """A source's samples. An image with no label is an error."""
    data = recipe.data
    samples = [
        sample
        for sample in list_samples(source, split, data.modality, data.labels or None)
        if not (data.exclude and _is_excluded(sample, source, data.exclude))
    ]
    if missing := [sample.image for sample in samples if sample.label is None]:
        raise InputError(
            f"{len(missing)} of {len(samples)} images have no label, such as {missing[0]}; "
            "each needs one of the same name in a folder called labels, or give data.labels"
        )
    return samples


def _is_excluded(sample: Sample, source: str, patterns: list[str]) -> bool:
    if not isinstance(sample.image, Path):
        raise RecipeError(f"the pack {source} has no folders to leave out; set data.exclude = []")
    folders = Path(os.path.relpath(sample.image.parent, source)).parts
    return any(fnmatch(folder, pattern) for folder in folders for pattern in patterns)
