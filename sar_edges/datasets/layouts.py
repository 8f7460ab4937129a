"""Finding the images and labels of a folder or a list file.

BSDS500, HED-BSDS, VOC Context, BIPED, NYUD and users' own folders follow one rule: a word in a
folder's name tells images from labels, and the rest of the two paths is the same.
"""

import json
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from sar_edges.datasets.reading import SUFFIXES, VECTOR_SUFFIXES
from sar_edges.datasets.sample import Sample
from sar_edges.errors import InputError
from sar_edges.names import folded

_ROLE = re.compile(
    r"(?:(?P<label>ground[ _-]?truths?|edge[ _-]?maps?|aug_gt|gt|labels?|annotations?|masks?)"
    r"|(?P<hha>hha)|(?P<rgb>images?|imgs?|aug_data))(?![a-z])"
)
_FIELD = re.compile(r'"([^"]+)"|([^\s,;"]+)')
_SPLITS = {"train": "train", "training": "train", "val": "val", "validation": "val", "test": "test"}
_BSDS_ROOTS = ("BSR/BSDS500/data", "BSDS500/data")  # beside them lie copies of test images
MAX_DEPTH = 12

Key = tuple[str, ...]  # what the paths of an image and its label have in common


def find_files(folder: Path, depth: int = MAX_DEPTH) -> Iterator[Path]:
    """The images and labels below a folder, in order, without hidden or stray files."""
    if depth == 0:
        raise InputError(f"{folder} lies over {MAX_DEPTH} folders deep; is a link circular?")
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        path = Path(entry.path)
        if entry.name.startswith((".", "__MACOSX")):
            continue
        if entry.is_dir():
            yield from find_files(path, depth - 1)
        elif path.suffix.lower() in SUFFIXES or is_vector(path):
            yield path


def is_vector(path: Path) -> bool:
    """Whether a file holds polygons or lines, which can only be labels."""
    return path.suffix.lower() in VECTOR_SUFFIXES


def scan_folder(folder: Path, modality: str = "rgb") -> list[Sample]:
    """Pair every image below a folder with its label, where it has one."""
    root = next((folder / inner for inner in _BSDS_ROOTS if (folder / inner).is_dir()), folder)
    found: dict[str, dict[Key, Path]] = {"label": {}, "rgb": {}, "hha": {}, "": {}}
    loose_vectors = {}
    for path in find_files(root):
        role, key = _classify(path.relative_to(root))
        if is_vector(path) and role != "label":
            loose_vectors[key] = path
            continue
        other = found[role].setdefault(key, path)
        if other != path:
            raise InputError(f"{other} and {path} stand for the same image; remove or rename one")
    images = dict(found[modality])
    if modality == "rgb":
        # Beside a folder of images, loose files are previews, except those of HED-BSDS/test.
        images |= {key: path for key, path in found[""].items() if not images or "test" in key}
    return _paired(images.items(), found["label"] or loose_vectors)


def pair_folders(images: Path, labels: Path) -> list[Sample]:
    """Pair the files of two folders by their paths inside them."""
    by_key = {_classify(path.relative_to(labels))[1]: path for path in find_files(labels)}
    paths = [each for each in find_files(images) if not is_vector(each)]
    keyed = [
        (_classify(path.relative_to(images))[1], path)
        for path in paths
        if not path.is_relative_to(labels)
    ]
    return _paired(keyed, by_key)


def _paired(images: Collection[tuple[Key, Path]], labels: dict[Key, Path]) -> list[Sample]:
    """Each image with the label of its name. A lone vector file of another name labels them all."""
    shared = None
    if len(labels) == 1 and labels.keys().isdisjoint(key for key, _ in images):
        shared = next(filter(is_vector, labels.values()), None)
    return [
        Sample(path.stem, path, labels.get(key, shared), _split_of(key)) for key, path in images
    ]


def _classify(relative: Path) -> tuple[str, Key]:
    """A file's role, and what its path has in common with its partner's."""
    role, key = "", []
    for folder in relative.parent.parts:
        folder = folder.casefold()
        if match := _ROLE.match(folder):
            role, folder = str(match.lastgroup), folder[match.end() :].lstrip("_- ")
        if folder:
            key.append(folder)
    return role, (*key, folded(relative.stem))


def _split_of(key: Key) -> str:
    return next((_SPLITS[part] for part in key[:-1] if part in _SPLITS), "")


def read_list(path: Path) -> list[Sample]:
    """The pairs of a list file: `image label` lines, or BIPED's JSON array of pairs."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        if text.lstrip().startswith("["):
            rows = [[*row] if isinstance(row, list) else [row] for row in json.loads(text)]
        else:
            rows = [_split_line(line) for line in text.splitlines()]
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is neither a pack nor a UTF-8 list of `image label` lines ({error})"
        ) from error
    return [_listed_sample(path, number, row) for number, row in enumerate(rows, 1) if row]


def _split_line(line: str) -> list[str]:
    if line.lstrip().startswith("#"):
        return []
    return [quoted or bare for quoted, bare in _FIELD.findall(line)]


def _listed_sample(listing: Path, number: int, row: list[str]) -> Sample:
    names = [str(name).strip().replace("\\", "/") for name in row]
    if len(names) > 2:
        raise InputError(
            f"{listing}, entry {number}: expected `image label`, found {len(names)} fields; "
            'put names with spaces in "double quotes"'
        )
    image, *label = (listing.parent / name for name in names)
    for file in (image, *label):
        if not os.path.isfile(file):
            raise InputError(
                f"{listing}, entry {number}: {file} does not exist; "
                "paths count from the list's folder"
            )
    split = "" if os.path.isabs(names[0]) else _split_of(Path(names[0].casefold()).parts)
    return Sample(image.stem, image, label[0] if label else None, split)
