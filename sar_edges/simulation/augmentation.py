"""The papers' augmentations, applied before speckle because interpolation would change it."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Annotated, Literal

import numpy as np
from PIL import Image
from pydantic import Field

from sar_edges.recipes import Table

Pair = tuple[np.ndarray, np.ndarray]  # a float32 image and its uint8 label, both (H, W)
View = Literal["whole", "left", "right"]
Flip = Literal["none", "horizontal", "vertical", "both"]

FLIPPED_AXES = {"none": (), "horizontal": (1,), "vertical": (0,), "both": (0, 1)}


class Augmentation(Table):
    """Every combination of these choices makes one image."""

    views: tuple[View, ...] = Field(default=("whole",), min_length=1)  # left and right are squares
    scales: tuple[Annotated[float, Field(ge=0.1, le=4)], ...] = Field(default=(1,), min_length=1)
    angles: tuple[float, ...] = Field(default=(0,), min_length=1)  # in degrees, anticlockwise
    flips: tuple[Flip, ...] = Field(default=("none",), min_length=1)
    gammas: tuple[Annotated[float, Field(ge=0.1, le=10)], ...] = Field(default=(1,), min_length=1)

    @property
    def count(self) -> int:
        """How many images one becomes."""
        return math.prod(len(choices) for _, choices in self)

    def apply(self, image: np.ndarray, label: np.ndarray) -> Iterator[Pair]:
        """Every variant. Many share memory, so they must not be written to."""
        for view, scale in product(self.views, self.scales):
            scaled = _rescale(_view(image, view), _view(label, view), scale)
            # Angles a quarter turn apart share one interpolation, which is the slow step.
            for tilt in dict.fromkeys(angle % 90 for angle in self.angles):
                tilted, tilted_label = _rotate(*scaled, tilt)
                turns = [int(angle // 90) for angle in self.angles if angle % 90 == tilt]
                for gamma in self.gammas:
                    yield from self._mirror(_tone(tilted, gamma), tilted_label, turns)

    def _mirror(self, image: np.ndarray, label: np.ndarray, turns: list[int]) -> Iterator[Pair]:
        for turn, flip in product(turns, self.flips):
            axes = FLIPPED_AXES[flip]
            yield np.flip(np.rot90(image, turn), axes), np.flip(np.rot90(label, turn), axes)


_QUARTERS = (0, 90, 180, 270)
_MIRROR: tuple[Flip, ...] = ("none", "horizontal")
PRESETS = {
    "none": Augmentation(),
    "bsds": Augmentation(
        scales=(0.5, 1, 1.5), angles=tuple(22.5 * step for step in range(16)), flips=_MIRROR
    ),
    "voc": Augmentation(flips=_MIRROR),
    "biped": Augmentation(
        views=("whole", "left", "right"),
        angles=(0, 19, 46, 57, 90, 114, 138, 161, 180, 207, 230, 247, 270, 285, 322, 342),
        flips=_MIRROR,
        gammas=(1, 0.75, 1.5),
    ),
    "nyud": Augmentation(angles=_QUARTERS, flips=_MIRROR),
    "nyud-scales": Augmentation(scales=(0.5, 1, 1.5), angles=_QUARTERS, flips=_MIRROR),
    "nyud-multi": Augmentation(
        scales=(0.5, 0.8, 1, 1.2, 1.5), flips=("none", "horizontal", "vertical", "both")
    ),
}


def inner_rectangle(rows: int, columns: int, degrees: float) -> tuple[int, int]:
    """The size of the largest upright rectangle inside an image turned by `degrees`."""
    sine, cosine = abs(math.sin(math.radians(degrees))), abs(math.cos(math.radians(degrees)))
    short, long = sorted((rows, columns))
    if short <= 2 * sine * cosine * long + 1e-6:  # two corners touch the long sides
        sides = short / (2 * cosine), short / (2 * sine)
        height, width = sides if columns >= rows else sides[::-1]
    else:  # all four touch
        height = (rows * cosine - columns * sine) / (cosine**2 - sine**2)
        width = (columns * cosine - rows * sine) / (cosine**2 - sine**2)
    return max(1, int(height + 1e-6)), max(1, int(width + 1e-6))


def _view(pixels: np.ndarray, view: View) -> np.ndarray:
    side = len(pixels)
    return {"whole": pixels, "left": pixels[:, :side], "right": pixels[:, -side:]}[view]


def _rescale(image: np.ndarray, label: np.ndarray, scale: float) -> Pair:
    if scale == 1:
        return image, label
    shape = [max(1, round(side * scale)) for side in image.shape]
    for axis, (old, new) in enumerate(zip(image.shape, shape, strict=True)):
        if new < old:  # each new pixel takes the strongest label in it, so that no line is lost
            starts = np.ceil(np.arange(new) * old / new - 0.5).astype(int)
            label = np.maximum.reduceat(label, starts, axis)
        else:
            label = label.take(((np.arange(new) + 0.5) * old / new).astype(int), axis)
    resized = Image.fromarray(image).resize((shape[1], shape[0]), Image.Resampling.BILINEAR)
    return np.asarray(resized), label


def _rotate(image: np.ndarray, label: np.ndarray, degrees: float) -> Pair:
    if not degrees:
        return image, label
    rows, columns = image.shape
    height, width = inner_rectangle(rows, columns, degrees)
    sine, cosine = math.sin(math.radians(degrees)), math.cos(math.radians(degrees))
    to_source = (
        cosine, -sine, (columns - cosine * width + sine * height) / 2,
        sine, cosine, (rows - sine * width - cosine * height) / 2,
    )  # fmt: skip

    def warp(pixels: np.ndarray, method: Image.Resampling) -> np.ndarray:
        source = Image.fromarray(pixels)
        return np.asarray(
            source.transform((width, height), Image.Transform.AFFINE, to_source, method)
        )

    return warp(image, Image.Resampling.BILINEAR), warp(label, Image.Resampling.NEAREST)


def _tone(image: np.ndarray, gamma: float) -> np.ndarray:
    span = np.ptp(image) if gamma != 1 else 0
    return 255 * ((image - image.min()) / span) ** gamma if span else image
