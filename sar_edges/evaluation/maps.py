"""Folders of edge maps that any program wrote, paired with their truth."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from sar_edges.brightness import full_scale
from sar_edges.datasets import Sample, list_samples
from sar_edges.datasets.layouts import find_files, is_vector
from sar_edges.datasets.reading import TIFF_SUFFIXES
from sar_edges.errors import InputError, UsageError
from sar_edges.evaluation.benchmark import Case
from sar_edges.names import folded

SUFFIXES = (".png", ".tif", ".tiff", ".npy", ".mat", ".jpg", ".jpeg", ".bmp", ".pgm")
MAX_PIXELS = 64_000_000


def pair_truth(maps: Path, truth: Path, split: str, labels: Path | None = None) -> list[Sample]:
    """The truth for a map or a folder of them: a data set, a folder of labels, or one label.

    A label with no image of its own is placed on its map.
    """
    holds_only_shapes = truth.is_dir() and {*map(is_vector, find_files(truth))} == {True}
    samples = [] if holds_only_shapes else list_samples(truth, split, labels=labels)
    has_images = any(sample.label for sample in samples)
    if not has_images and truth.is_dir():
        samples += [Sample(path.stem, path, None) for path in find_files(truth) if is_vector(path)]
    if not has_images:
        samples = [replace(sample, label=sample.image) for sample in samples]
    first: dict[str, Sample] = {}
    for sample in samples:
        if (other := first.setdefault(folded(sample.name), sample)) is not sample:
            raise InputError(
                f"{other.label} and {sample.label} have the same name; keep one truth for each map"
            )
    found = _list_maps(maps)
    if len(samples) == 1 and (maps.is_file() or _labels_all(samples[0], truth, found)):
        samples = [replace(samples[0], name=paths[0].stem) for paths in found.values()]
    elif maps.is_file():
        samples = [sample for sample in samples if folded(sample.name) in found] or samples
    paths = _find_maps(maps, [sample.name for sample in samples])
    return [
        sample
        if has_images and not _is_placed(paths[sample.name])
        else replace(sample, image=paths[sample.name])
        for sample in samples
    ]


def _labels_all(sample: Sample, truth: Path, maps: dict[str, list[Path]]) -> bool:
    """Whether a lone label serves every map: it was named itself, or its shapes have no map."""
    if sample.label != sample.image or not isinstance(sample.label, Path) or not maps:
        return False
    return folded(sample.name) not in maps and (truth.is_file() or is_vector(sample.label))


def _is_placed(path: Path) -> bool:
    if path.suffix.lower() not in TIFF_SUFFIXES:
        return False
    from sar_edges.datasets.grids import ImageGrid  # loads GDAL

    return ImageGrid.of(path) is not None


class MapFolder:
    """A map for each truth. All are read once at the start, so that faults show at once."""

    def __init__(self, folder: Path, truth: Sequence[Sample], invert: bool = False) -> None:
        self.paths = _find_maps(folder, [sample.name for sample in truth])
        self.invert = invert
        # A faint map does not show its own full scale; its neighbours of the same type do.
        self.peaks: dict[np.dtype, float] = defaultdict(float)
        brightness = []
        for path in self.paths.values():
            values = read_map(path)
            self.peaks[values.dtype] = max(self.peaks[values.dtype], float(values.max()))
            brightness.append((values.dtype, float(values.mean()), float(values.min())))
        if not invert and all(
            mean > 0.75 * self._white(dtype) > least for dtype, mean, least in brightness
        ):
            raise InputError(f"the maps in {folder} show dark edges on white; pass --invert")

    def read(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        """The strength in 0..1 of the map called `name`, which must have `shape`."""
        values = read_map(self.paths[name])
        if values.shape != shape:
            raise InputError(
                "{} has {} rows and {} columns, but its truth has {} and {}; "
                "save maps at their image's size".format(self.paths[name], *values.shape, *shape)
            )
        white = self._white(values.dtype)
        return (white - values.astype(float) if self.invert else values) / white

    def _white(self, dtype: np.dtype) -> int:
        return 1 if dtype.kind == "f" else full_scale(self.peaks[dtype])


def map_cases(
    folders: dict[str, MapFolder], truth: Sequence[Sample], average: bool = False
) -> Iterator[Case]:
    """Each image's maps by method. `average` adds their mean, as for RGB and HHA."""
    for sample in truth:
        annotations = sample.read_annotations()
        maps = {
            name: each.read(sample.name, annotations.shape[1:]) for name, each in folders.items()
        }
        if average:
            maps = {" + ".join(folders): np.mean(list(maps.values()), axis=0)} | maps
        yield Case(sample.name, maps, annotations)


def read_map(path: Path) -> np.ndarray:
    """A map's stored values: integers up to 65535, or floats in 0..1. No data becomes 0."""
    try:
        values = _decode(path)
        if values.ndim > 2:
            values = np.squeeze(values)
        if values.ndim == 3 and (values[..., :3] == values[..., :1]).all():
            values = values[..., 0]  # grey saved as colour
        if values.ndim != 2 or values.dtype.kind not in "buif":
            raise ValueError(f"it holds {values.dtype} of shape {values.shape}, not one grey band")
        _check_size(*values.shape)
    except Exception as error:  # the decoders raise many unrelated types
        raise InputError(f"{path} cannot be read as an edge map ({error}); replace it") from error
    is_float = values.dtype.kind == "f"
    if is_float:
        values = np.nan_to_num(values.astype(np.promote_types(values.dtype, np.float32)))
    if values.min() < -1e-3 or values.max() > (1.001 if is_float else 65535):
        raise InputError(
            f"{path} holds values from {values.min():g} to {values.max():g}; "
            "scale it to 0..1, or save it as 8- or 16-bit integers"
        )
    return values


def _decode(path: Path) -> np.ndarray:
    suffix = path.suffix.lower()
    if suffix == ".npy":
        return np.load(path, mmap_mode="r")
    if suffix == ".mat":
        return _decode_mat(path)
    if suffix in TIFF_SUFFIXES:
        import rasterio  # only TIFF needs GDAL: Pillow reads neither float64 nor nodata

        with warnings.catch_warnings(action="ignore"), rasterio.open(path) as raster:
            _check_size(raster.height, raster.width * raster.count)
            return np.moveaxis(raster.read(masked=True).filled(0), 0, -1)
    with Image.open(path) as image:
        _check_size(image.height, image.width)
        return np.asarray(image if image.mode[0] in "1IF" else image.convert("L"))


def _decode_mat(path: Path) -> np.ndarray:
    from scipy.io import loadmat

    arrays = {
        name: value
        for name, value in loadmat(path).items()
        if isinstance(value, np.ndarray) and value.dtype.kind in "buif" and value.size > 1
    }
    if "ucm2" in arrays:  # Berkeley's contour maps have a sample between every two pixels
        return arrays["ucm2"][2::2, 2::2]
    if len(arrays) != 1:
        raise ValueError(f"it must hold one matrix, and holds {', '.join(arrays) or 'none'}")
    return next(iter(arrays.values()))


def _check_size(rows: int, columns: int) -> None:
    if not 0 < rows * columns <= MAX_PIXELS:
        raise ValueError(f"it has {rows * columns:,} pixels; maps have 1 to {MAX_PIXELS:,}")


def _list_maps(source: Path) -> dict[str, list[Path]]:
    if not (source.is_dir() or (source.is_file() and source.suffix.lower() in SUFFIXES)):
        raise UsageError(
            f"{source} is not an edge map or a folder of them; for a model use --model"
        )
    found = defaultdict(list)
    for path in sorted(source.iterdir()) if source.is_dir() else [source]:
        if path.suffix.lower() in SUFFIXES:
            found[folded(path.stem)].append(path)
    return dict(found)


def _find_maps(folder: Path, names: list[str]) -> dict[str, Path]:
    found = _list_maps(folder)
    if folder.is_file() and len(names) == 1:
        return {names[0]: folder}
    if missing := [name for name in names if folded(name) not in found]:
        more = f" and {len(missing) - 10} more" if len(missing) > 10 else ""
        raise InputError(
            f"{folder} has no map for {', '.join(missing[:10])}{more}; "
            "every truth needs a map of the same name"
        )
    for name in names:
        if len(paths := found[folded(name)]) > 1:
            raise InputError(f"{paths[0]} and {paths[1]} are maps of the same image; keep one")
    return {name: found[folded(name)][0] for name in names}
