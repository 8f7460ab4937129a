"""Packs: a whole data set in one small HDF5 file, with nothing lost that is used."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from sar_edges.datasets.reading import BITS_SUFFIX, VECTOR_SUFFIXES
from sar_edges.datasets.sample import Sample
from sar_edges.errors import InputError
from sar_edges.files import atomic_output

PACK_SUFFIXES = (".h5", ".hdf5")
FORMAT = "sar-edges-pack"
VERSION = 1


@dataclass(frozen=True)
class Member:
    """A file inside a pack. Each read opens the pack anew, so that any process may do it."""

    pack: Path
    key: str
    name: str
    suffix: str

    def read_bytes(self) -> bytes:
        """The file's content."""
        with _opened(self.pack) as pack:
            return _bounded(pack, self.key)[()].tobytes()

    def __str__(self) -> str:
        return f"{self.name}{self.suffix} in {self.pack}"


def read_pack(path: Path, modality: str) -> list[Sample]:
    """The samples of a pack, which must hold images of this modality."""
    with _opened(path) as pack:
        if (held := pack.attrs.get("modality", "rgb")) != modality:
            raise InputError(f"{path} holds {held} images, not {modality}; pack those apart")
        return [
            Sample(
                name,
                Member(path, f"images/{number}", name, image_suffix),
                Member(path, f"labels/{number}", name, label_suffix) if label_suffix else None,
                split,
            )
            for number, (name, split, image_suffix, label_suffix) in enumerate(
                _bounded(pack, "index").asstr()[()]
            )
        ]


def write_pack(
    samples: Sequence[Sample],
    path: str | Path,
    modality: str = "rgb",
    overwrite: bool = False,
    progress: Callable[[float, float], None] = lambda done, total: None,
) -> None:
    """Store each file's own bytes, but BSDS's annotations as compressed bits."""
    import h5py

    with atomic_output(path, overwrite=overwrite) as partial, h5py.File(partial, "w") as pack:
        pack.attrs.update(format=FORMAT, version=VERSION, modality=modality)
        index = []
        for number, sample in enumerate(samples):
            pack[f"images/{number}"] = np.frombuffer(sample.image.read_bytes(), np.uint8)
            suffix, content = _encode_label(sample)
            pack[f"labels/{number}"] = np.frombuffer(content, np.uint8)
            index.append((sample.name, sample.split, sample.image.suffix, suffix))
            progress(number + 1, len(samples))
        pack.create_dataset("index", data=index, dtype=h5py.string_dtype())


def _encode_label(sample: Sample) -> tuple[str, bytes]:
    if sample.label is None:
        return "", b""
    if sample.label.suffix.lower() in VECTOR_SUFFIXES:
        raise InputError(f"{sample.label} cannot be packed; vector labels train from their folder")
    if sample.label.suffix.lower() != ".mat":
        return sample.label.suffix, sample.label.read_bytes()
    annotations = sample.read_annotations()
    stream = BytesIO()
    np.savez_compressed(
        stream, bits=np.packbits(annotations > 0, axis=-1), width=annotations.shape[-1]
    )
    return BITS_SUFFIX, stream.getvalue()


def _bounded(pack: Any, key: str) -> Any:
    if pack[key].nbytes > pack.id.get_filesize():
        raise ValueError(f"{key} claims to be larger than the file")
    return pack[key]


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import h5py

    try:
        with h5py.File(path) as pack:
            if str(pack.attrs.get("format")) != FORMAT:
                raise InputError(
                    f"{path} is not a pack; make one with `sar-edges pack` or, to train on a set "
                    'from `sar-edges simulate`, give data.kind = "speckled"'
                )
            if pack.attrs["version"] != VERSION:
                raise InputError(
                    f"{path} is a pack of version {pack.attrs['version']}, and this release reads "
                    f"version {VERSION}; upgrade sar-edges"
                )
            yield pack
    except (OSError, KeyError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged ({error}); pack the data set again") from error
