"""Making a stored set from its recipe."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from errno import EDQUOT, EFBIG, ENOSPC
from itertools import accumulate, product
from pathlib import Path
from random import Random

import h5py
import numpy as np
import torch

from sar_edges.datasets import Sample, list_samples, to_grey
from sar_edges.errors import InputError, OutputError, UsageError
from sar_edges.files import atomic_output
from sar_edges.simulation.augmentation import Augmentation
from sar_edges.simulation.canvas import Canvas
from sar_edges.simulation.ground import draw_ground
from sar_edges.simulation.imaging import focus
from sar_edges.simulation.labels import draw_labels
from sar_edges.simulation.recipe import MAX_IMAGES, Procedural, SetRecipe
from sar_edges.simulation.sets import SetWriter, encode_labels
from sar_edges.simulation.speckle import speckle_intensity
from sar_edges.speckle import WHITE
from sar_edges.threads import in_threads

Speckled = tuple[torch.Tensor, np.ndarray, int]  # amplitude, encoded labels and annotators


@dataclass(frozen=True)
class _Photograph:
    sample: Sample
    split: str
    augmentation: Augmentation

    @property
    def name(self) -> str:
        return self.sample.name

    @property
    def count(self) -> int:
        return self.augmentation.count

    def draw(self, recipe: SetRecipe, seed: int) -> Iterator[Speckled]:
        grey = to_grey(self.sample.read_image())
        annotations = self.sample.read_annotations(grey.shape)
        if self.augmentation == Augmentation():
            variants = iter([(grey, encode_labels(annotations))])
        else:
            pairs = self.augmentation.apply(grey, encode_labels(annotations.mean(0)))
            variants = ((image, label[None]) for image, label in pairs)
        draw_speckle = _speckle_source(recipe, seed)
        for image, labels in variants:
            amplitude = draw_speckle(image.shape)
            amplitude *= image
            yield torch.from_numpy(amplitude), labels, len(annotations)


def _speckle_source(recipe: SetRecipe, seed: int) -> Callable[[tuple[int, ...]], np.ndarray]:
    """A function from a shape to the amplitude of fresh speckle."""
    spectra = recipe.sensor.spectra
    if (recipe.looks, spectra) != (1, WHITE):
        generator = torch.Generator().manual_seed(seed)
        return lambda shape: (
            speckle_intensity(shape, recipe.looks, spectra, generator).sqrt_().numpy()
        )
    random = np.random.Generator(np.random.SFC64(seed))

    def rayleigh(shape: tuple[int, ...]) -> np.ndarray:
        """The papers' case, on which torch would spend half of the whole run."""
        noise = random.random(shape, np.float32)
        np.log(np.subtract(1, noise, out=noise), out=noise)
        return np.sqrt(np.abs(noise, out=noise), out=noise)

    return rayleigh


@dataclass(frozen=True)
class _Scene:
    name: str
    split: str
    options: Procedural
    count = 1

    def draw(self, recipe: SetRecipe, seed: int) -> Iterator[Speckled]:
        generator = torch.Generator().manual_seed(seed)
        canvas = Canvas(1, self.options.size, generator, (self.options.squeeze,) * 2)
        ground = draw_ground(canvas, self.options.style)
        spectra = recipe.sensor.spectra
        speckle = speckle_intensity(ground.decibels.shape, recipe.looks, spectra, generator)
        intensity = focus(10 ** (ground.decibels / 10), ground.points, speckle, spectra)
        labels = draw_labels(ground, self.options.style, recipe.looks)
        yield intensity[0].sqrt(), encode_labels(labels.numpy()), 1


def make_set(
    recipe: SetRecipe,
    path: str | Path,
    *,
    workers: int | None = None,
    overwrite: bool = False,
    progress: Callable[[float, float], None] = lambda done, total: None,
) -> int:
    """Write the recipe's set, the same with any number of workers. Gives the number of images."""
    if any(Path(path).resolve() == each for each in _inputs(recipe)):
        raise OutputError(f"{path} is also an input; give the set another name")
    originals = _list_originals(recipe)
    *firsts, total = accumulate((each.count for each in originals), initial=0)
    if total > MAX_IMAGES:
        raise UsageError(f"the set would have {total:,} images; the limit is {MAX_IMAGES:,}")

    def store(number: int) -> int:
        original = originals[number]
        seed = Random(f"{recipe.seed}/{number}/{original.name}").getrandbits(63)
        drawn = original.draw(recipe, seed)
        for index, (amplitude, labels, annotators) in enumerate(drawn, firsts[number]):
            stored = amplitude.to(getattr(torch, recipe.dtype)).numpy()
            writer.add(index, (original.name, original.split, annotators), stored, labels)
        return firsts[number] + original.count

    with (
        _explaining_full_disk(path),
        atomic_output(path, overwrite=overwrite) as partial,
        h5py.File(partial, "w") as file,
        _single_threaded_torch(),
    ):
        writer = SetWriter(file, recipe.model_dump(mode="json"))
        for done in in_threads(store, range(len(originals)), workers):
            progress(done, total)
        writer.finish()
    return total


def check_apart_from_sources(recipe: SetRecipe, folder: Path) -> None:
    """Refuse to export where the files could replace the data set's own, or mix with them."""
    for source, inner in product(_inputs(recipe), ("images", "labels")):
        target = (folder / inner).resolve()
        beside_list = source.is_file() and source.parent == target.parent and target.exists()
        if target.is_relative_to(source) or source.is_relative_to(target) or beside_list:
            raise OutputError(f"{folder} overlaps the input {source}; export to another folder")


def _inputs(recipe: SetRecipe) -> list[Path]:
    paths = (path for each in recipe.sources.values() for path in (each.path, each.labels))
    return [Path(path).resolve() for path in paths if path]


def _list_originals(recipe: SetRecipe) -> list[_Photograph | _Scene]:
    listed = [
        (sample, source)
        for source in recipe.sources.values()
        for sample in list_samples(source.path, source.split, source.modality, source.labels)
    ]
    # Images without a split keep none, and so serve for both training and testing, unless their
    # source names one or they join images that have one.
    divided = any(sample.split or source.split != "all" for sample, source in listed)
    unassigned = "train" if divided else ""
    originals: list[_Photograph | _Scene] = []
    for sample, source in listed:
        if sample.label is None:
            raise InputError(
                f"{sample.image} has no label; add one, name the labels' folder with --labels, "
                "or choose a labelled split with --split"
            )
        split = sample.split or ("test" if source.split == "test" else unassigned)
        augmentation = Augmentation() if split == "test" else source.augmentation
        originals.append(_Photograph(sample, split, augmentation))
    if options := recipe.procedural:
        originals += [_Scene(f"scene-{n}", unassigned, options) for n in range(options.count)]
    return originals


@contextmanager
def _explaining_full_disk(path: str | Path) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:  # h5py raises either, with the number in its text
        if not any(f"errno = {code}," in str(error) for code in (ENOSPC, EFBIG, EDQUOT)):
            raise
        raise OutputError(
            f'there is no room for {path}; free some, or shrink the set with dtype = "float16"'
        ) from error


@contextmanager
def _single_threaded_torch() -> Iterator[None]:
    """The workers fill the cores, and torch's rounding can depend on how it shares out work."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
