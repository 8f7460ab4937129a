"""Opening a data set of any layout, and choosing a split of it."""

from dataclasses import replace
from pathlib import Path
from typing import Protocol, TypeVar

from sar_edges.datasets.layouts import pair_folders, read_list, scan_folder
from sar_edges.datasets.packs import PACK_SUFFIXES, read_pack
from sar_edges.datasets.reading import SUFFIXES, VECTOR_SUFFIXES
from sar_edges.datasets.sample import Sample
from sar_edges.errors import InputError, UsageError

SPLITS = ("train", "val", "test", "fit", "holdout", "all")

# Every fifth image of BSDS500's val split, in numerical order.
BSDS_HOLDOUT = frozenset(map(str, [
    3096, 19021, 38082, 42049, 58060, 69020, 86000, 97033, 105025, 109053,
    134035, 148089, 163085, 175043, 208001, 223061, 241048, 285079, 299086, 306005,
]))  # fmt: skip


class Named(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def split(self) -> str: ...


Item = TypeVar("Item", bound=Named)


def list_samples(
    source: str | Path, split: str = "all", modality: str = "rgb", labels: str | Path | None = None
) -> list[Sample]:
    """The samples of a folder, a list file, a pack or one image.

    `labels` names a folder of labels kept apart, or one file that labels all the images.

    `split` is one of SPLITS, or several joined by "+". `holdout` is set aside for choosing among
    checkpoints and `fit` is the rest of train and val. A set that is not divided answers in full
    to both train and test. `modality` is rgb, or hha for NYUDv2's depth images.
    """
    if modality not in ("rgb", "hha"):
        raise UsageError(f"unknown modality {modality!r}; choose rgb or hha")
    samples = _open(Path(source), modality, Path(labels) if labels else None)
    if not samples:
        raise InputError(f"{source} holds no {modality} images; expected images/ and labels/ in it")
    return choose_split(samples, split, source)


def choose_split(samples: list[Item], split: str, source: str | Path) -> list[Item]:
    """Those of a data set's samples that lie in a split, as `list_samples` names it."""
    wanted = [name.strip() for name in split.lower().split("+")]
    if not set(wanted) <= set(SPLITS):
        raise UsageError(f"unknown split {split!r}; choose from {', '.join(SPLITS)}")
    splits = _divide(samples)
    chosen = list(dict.fromkeys(sample for name in wanted for sample in splits[name]))
    if not chosen:
        present = ", ".join(name for name in SPLITS if splits[name])
        raise InputError(f"{source} has no {split} split; it has {present}")
    return chosen


def _open(source: Path, modality: str, labels: Path | None) -> list[Sample]:
    for path in (source, labels or source):
        if not path.exists():
            raise UsageError(f"the data set {path} does not exist")
    if source.suffix.lower() in SUFFIXES | set(VECTOR_SUFFIXES) and source.is_file():
        if labels and labels.is_dir():
            return [each for each in pair_folders(source.parent, labels) if each.image == source]
        return [Sample(source.stem, source, labels)]
    if labels and labels.is_file():
        samples = [each for each in _open(source, modality, None) if each.image != labels]
        return [replace(sample, label=labels) for sample in samples]
    if source.is_dir():
        return pair_folders(source, labels) if labels else scan_folder(source, modality)
    return (
        read_pack(source, modality) if source.suffix.lower() in PACK_SUFFIXES else read_list(source)
    )


def _divide(samples: list[Item]) -> dict[str, list[Item]]:
    train, val, test, loose = (
        [sample for sample in samples if sample.split == split]
        for split in ("train", "val", "test", "")
    )
    train = train + loose
    pool = train + val
    names = sorted({sample.name for sample in pool})
    # By name, so that augmented copies of one photograph stay on one side.
    held = BSDS_HOLDOUT.intersection(names)
    if held != BSDS_HOLDOUT:
        held = frozenset([] if val else names[1 :: max(10, -(-len(names) // 20))])
    holdout = [sample for sample in pool if sample.name in held] or val
    return {
        "train": train,
        "val": val,
        "test": loose if len(loose) == len(samples) else test,
        "fit": [sample for sample in pool if sample.name not in held] if held else train,
        "holdout": holdout,
        "all": samples,
    }
