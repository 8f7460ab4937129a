"""One image of a data set, with its label."""

from dataclasses import dataclass

import numpy as np

from sar_edges.datasets.annotations import Label, read_label
from sar_edges.datasets.labels import DEFAULT_READING, LabelReading, LabelRule
from sar_edges.datasets.reading import File, read_image
from sar_edges.errors import InputError


@dataclass(frozen=True)
class Sample:
    """Where an image and its label lie. Nothing is read until asked for."""

    name: str  # the image's stem, which augmented copies of one photograph share
    image: File
    label: File | None
    split: str = ""  # train, val or test; empty where the data set is not divided
    reading: LabelReading = DEFAULT_READING

    def read_image(self) -> np.ndarray:
        """The photograph as uint8 RGB, (H, W, 3)."""
        return read_image(self.image)

    def read_label(self) -> Label:
        """The label's edges, and what its file was taken for."""
        if self.label is None:
            raise InputError(
                f"{self.image} has no label; put one of the same name in a folder called labels, "
                "or name it with --labels"
            )
        label = read_label(self.label, self.image, self.reading)
        if label.was_moved and (label.annotations < 0).all():
            raise InputError(f"{self.label} labels no part of {self.image}; leave that image out")
        return label

    def read_annotations(self, shape: tuple[int, ...] | None = None) -> np.ndarray:
        """Each annotator's map, (annotators, H, W), checked against the image's (H, W) if given."""
        annotations = self.read_label().annotations
        if shape and annotations.shape[1:] != shape:
            raise InputError(
                f"{self.label} has {annotations.shape[1:]} rows and columns, but {self.image} has "
                f"{shape}; they must be the same"
            )
        return annotations

    def read(self, rule: LabelRule) -> tuple[np.ndarray, np.ndarray]:
        """The photograph, and its label of the same size under `rule`."""
        image = self.read_image()
        return image, rule.apply(self.read_annotations(image.shape[:2]))
