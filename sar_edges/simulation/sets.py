"""Stored sets: speckled images and their labels in one HDF5 file.

`amplitude/<n>` is a float (H, W) and `labels/<n>` a uint8 (maps, H, W). `names`, `splits` and
`annotators` have a row for each n. The attributes hold the format's version, the recipe as JSON
and the seed.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np

import sar_edges
from sar_edges.datasets import LabelRule
from sar_edges.datasets.splits import choose_split
from sar_edges.errors import InputError, UsageError

FORMAT = "sar-edges-set"
VERSION = 1
FULL, UNKNOWN = 254, 255  # the codes of a label of 1, and of a pixel that has none
_DECODED = np.append(np.arange(FULL + 1) / FULL, -1).astype(np.float32)


def encode_labels(labels: np.ndarray) -> np.ndarray:
    """Labels in 0..1, negative where unknown, as bytes. None below one half rounds up to it."""
    return np.where(labels < 0, UNKNOWN, labels * FULL + 1e-3).astype(np.uint8)


@dataclass(frozen=True)
class StoredImage:
    """An image of a set. Each read opens the file anew, so any process may do it, however begun."""

    path: Path
    index: int
    name: str  # of the source image, which its augmented copies share
    split: str
    annotators: int

    def read_amplitude(self) -> np.ndarray:
        """The speckled amplitude, float32 (H, W)."""
        with _opened(self.path) as file:
            return self._amplitude(file)

    def read_annotations(self) -> np.ndarray:
        """Float32 (maps, H, W), -1 where unknown: one per annotator, or their mean if augmented."""
        with _opened(self.path) as file:
            return self._annotations(file)

    def read(self, rule: LabelRule) -> tuple[np.ndarray, np.ndarray]:
        """The amplitude, and its training label of the same size under `rule`."""
        with _opened(self.path) as file:
            amplitude, maps = self._amplitude(file), self._annotations(file)
            # The rule counts votes by the number of maps, so a mean stands in for each annotator.
            maps = np.broadcast_to(maps, (self.annotators, *amplitude.shape))
        return amplitude, rule.apply(maps)

    def _amplitude(self, file: h5py.File) -> np.ndarray:
        return file[f"amplitude/{self.index}"][()].astype(np.float32, copy=False)

    def _annotations(self, file: h5py.File) -> np.ndarray:
        return _DECODED[file[f"labels/{self.index}"][()]]


def is_set(path: str | Path) -> bool:
    """Whether a file is a stored set, rather than a pack or anything else."""
    if not Path(path).is_file() or not h5py.is_hdf5(path):
        return False
    with _reading(path), h5py.File(path) as file:
        return str(file.attrs.get("format")) == FORMAT


def read_set(path: str | Path, split: str = "all") -> list[StoredImage]:
    """The images of a set, or of a split of it as `list_samples` names them."""
    path = Path(path)
    with _opened(path) as file:
        columns = file["names"].asstr()[()], file["splits"].asstr()[()], file["annotators"][()]
        rows = enumerate(zip(*(column.tolist() for column in columns), strict=True))
        images = [StoredImage(path.resolve(), index, *row) for index, row in rows]
    return choose_split(images, split, path)


def read_recipe(path: str | Path) -> dict[str, Any]:
    """The recipe that a set was made from, with its seed and every default filled in."""
    with _opened(Path(path)) as file:
        return json.loads(file.attrs["recipe"])


class SetWriter:
    """Adds images to an open file, in any order and from any thread."""

    def __init__(self, file: h5py.File, recipe: dict[str, Any]) -> None:
        file.attrs.update(format=FORMAT, version=VERSION, made_by=sar_edges.__version__)
        file.attrs.update(recipe=json.dumps(recipe), seed=recipe["seed"])
        self._file = file
        self._amplitudes, self._labels = file.create_group("amplitude"), file.create_group("labels")
        self._rows: dict[int, tuple[str, str, int]] = {}

    def add(
        self, index: int, row: tuple[str, str, int], amplitude: np.ndarray, labels: np.ndarray
    ) -> None:
        """Store image `index`, with its (name, split, annotators) and its encoded labels."""
        _store(self._amplitudes, index, amplitude)
        if len(labels) > 1:
            self._labels.create_dataset(str(index), data=labels, compression="gzip")
        else:
            _store(self._labels, index, labels)
        self._rows[index] = row

    def finish(self) -> None:
        """Write the table of images."""
        names, splits, annotators = zip(*map(self._rows.pop, range(len(self._rows))), strict=True)
        self._file.create_dataset("names", data=names, dtype=h5py.string_dtype())
        self._file.create_dataset("splits", data=splits, dtype=h5py.string_dtype())
        self._file["annotators"] = annotators


def _store(group: h5py.Group, index: int, array: np.ndarray) -> None:
    """`group[str(index)] = array`, in a fraction of the time under h5py's one lock."""
    array = np.ascontiguousarray(array)
    kind, space = _hdf5_type(array.dtype), h5py.h5s.create_simple(array.shape)
    dataset = h5py.h5d.create(group.id, b"%d" % index, kind, space)
    dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, array, kind)


_hdf5_type = cache(h5py.h5t.py_create)


@contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    if not path.exists():
        raise UsageError(f"the set {path} does not exist")
    with _reading(path), h5py.File(path) as file:
        if str(file.attrs.get("format")) != FORMAT:
            raise InputError(f"{path} is not a speckled set; make one with `sar-edges simulate`")
        if file.attrs["version"] != VERSION:
            raise InputError(
                f"{path} is a set of version {file.attrs['version']}, and this release reads "
                f"version {VERSION}; upgrade sar-edges"
            )
        yield file


@contextmanager
def _reading(path: str | Path) -> Iterator[None]:
    try:
        yield
    except (OSError, LookupError, ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged or no set ({error}); simulate it again") from error
