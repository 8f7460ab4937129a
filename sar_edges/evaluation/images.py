"""The labelled images that a model is scored on: photographs, stored sets or SAR rasters."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from zlib import crc32

import numpy as np
import torch

from sar_edges.datasets import LabelReading, Sample, list_samples, to_grey
from sar_edges.datasets.annotations import on_valid_pixels
from sar_edges.datasets.labels import DEFAULT_READING
from sar_edges.datasets.survey import Survey, survey_labels
from sar_edges.errors import InputError, UsageError
from sar_edges.evaluation.detectors import MAX_PIXELS
from sar_edges.simulation.sets import is_set, read_recipe, read_set
from sar_edges.simulation.speckle import add_speckle
from sar_edges.speckle import SENSORS

if TYPE_CHECKING:
    from sar_edges.scenes import ReadOptions

RASTER_SUFFIXES = (".tif", ".tiff", ".npy", ".mat")


class Labelled(NamedTuple):
    """A model's input, (C, H, W), and its truth, which is -1 where the image is not valid."""

    name: str
    image: np.ndarray
    annotations: np.ndarray
    valid: np.ndarray | None = None


@dataclass(frozen=True)
class ImageSet:
    """A split of a data set, and the speckle that its photographs get."""

    source: Path
    split: str = "test"
    seeds: Sequence[int] = (0,)  # one draw of the speckle each
    looks: float | None = None  # by default 1
    sensor: str | None = None  # by default white
    speckle: bool | None = None  # by default added to photographs, and not to TIFF, .npy or .mat
    scale: str | None = None  # of SAR rasters
    optical: bool = False  # photographs stay as they are, in colour
    modality: str = "rgb"
    labels: Path | None = None  # a folder of labels kept apart, or one file for all the images
    reading: LabelReading = DEFAULT_READING

    def __post_init__(self) -> None:
        if self.sensor and self.sensor.lower() not in SENSORS:
            raise UsageError(f"unknown sensor {self.sensor!r}; choose from {', '.join(SENSORS)}")

    def suited_to(self, optical: bool) -> "ImageSet":
        """The same images, as an optical or a SAR model takes them."""
        suited = self if optical == self.optical else replace(self, optical=optical)
        stored = suited.kind == "stored set"
        if stored and optical:
            raise UsageError(f"{self.source} holds speckled images; an optical model needs photos")
        asks_for_speckle = self.speckle or self.looks or self.sensor or len(self.seeds) > 1
        if asks_for_speckle and (stored or (self.speckle is False and not optical)):
            raise UsageError(
                f"no speckle is added to {self.source}; leave out --looks, --sensor and --seeds"
            )
        return suited

    @cached_property
    def survey(self) -> Survey:
        """The samples, and how their labels are read."""
        if is_set(self.source):
            stored: list[Any] = read_set(self.source, self.split)
            return Survey(stored, "the set's stored edges", are_outlines=False)
        samples = list_samples(self.source, self.split, self.modality, self.labels)
        return survey_labels(samples, self.reading)

    @property
    def samples(self) -> Sequence[Any]:
        return self.survey.samples

    @cached_property
    def kind(self) -> str:
        if not isinstance(self.samples[0], Sample):
            return "stored set"
        if self.optical:
            return "photographs"
        speckle = self.speckle
        if speckle is None:
            is_raster = self.samples[0].image.suffix.lower() in RASTER_SUFFIXES
            speckle = bool(self.looks or self.sensor) or not is_raster
        return "speckled photographs" if speckle else "SAR rasters"

    @property
    def draws(self) -> Sequence[int]:
        """The seeds that give different images."""
        return self.seeds if self.kind == "speckled photographs" else self.seeds[:1]

    def describe(self) -> dict[str, Any]:
        """How the model's input is made."""
        made: dict[str, Any] = {"input": self.kind}
        if self.kind == "stored set":
            recipe = read_recipe(self.source)
            made |= {key: recipe.get(key) for key in ("looks", "sensor", "seed")}
        if self.kind == "speckled photographs":
            made |= {"looks": self._looks, "sensor": self._sensor, "seeds": list(self.seeds)}
        return made

    def read(self, seed: int) -> Iterator[Labelled]:
        """Every image, under one draw of the speckle."""
        for sample in self.samples:
            if self.kind == "stored set":
                yield Labelled(
                    sample.name, sample.read_amplitude()[None], sample.read_annotations()
                )
            elif self.kind == "SAR rasters":
                yield self._read_raster(sample)
            else:
                colour = sample.read_image()
                annotations = sample.read_annotations(colour.shape[:2])
                image = np.moveaxis(colour, -1, 0)
                if not self.optical:
                    image = self._speckled(to_grey(colour), sample.name, seed)
                yield Labelled(sample.name, image, annotations)

    @property
    def _looks(self) -> float:
        return 1 if self.looks is None else self.looks

    @property
    def _sensor(self) -> str:
        return (self.sensor or "white").lower()

    def _speckled(self, grey: np.ndarray, name: str, seed: int) -> np.ndarray:
        # Drawn on the CPU and seeded by name, so that it is the same in any split, on any device.
        generator = torch.Generator().manual_seed(crc32(f"{seed} {name!a}".encode()))
        clean = torch.from_numpy(grey)[None]
        return add_speckle(clean, self._looks, SENSORS[self._sensor], generator).numpy()

    def _read_raster(self, sample: Sample) -> Labelled:
        from sar_edges.scenes import ReadOptions  # loads GDAL

        if not isinstance(sample.image, Path):
            raise UsageError(f"SAR rasters are read from their folder, not from {self.source}")
        amplitude, valid = read_scene(sample.image, ReadOptions(scale=self.scale), MAX_PIXELS)
        annotations = on_valid_pixels(sample.read_annotations(valid.shape), valid)
        return Labelled(sample.name, amplitude[None], annotations, valid)


def read_scene(
    source: str | Path, options: "ReadOptions", most: int
) -> tuple[np.ndarray, np.ndarray]:
    """The amplitude and validity of a scene of at most `most` pixels, as `detect` reads them."""
    from sar_edges.scenes import open_scene  # loads GDAL

    with open_scene(source, options) as scene:
        pixels = scene.window.width * scene.window.height
        if pixels > most:
            raise InputError(
                f"{source} has {pixels:,} pixels, and at most {most:,} are taken whole; "
                "give a window of it"
            )
        if scene.channels > 1:
            raise UsageError(f"{source} is read as {scene.channels} channels; choose one")
        amplitude, valid = scene.read(scene.window)
    return amplitude[0], valid
