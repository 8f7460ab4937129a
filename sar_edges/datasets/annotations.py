"""Any label file as edges on its image's pixels."""

from contextlib import ExitStack
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import ndimage

from sar_edges.datasets.label_values import LabelValues
from sar_edges.datasets.labels import DEFAULT_READING, Kind, LabelReading
from sar_edges.datasets.reading import (
    BITS_SUFFIX,
    MAX_RASTER_PIXELS,
    TIFF_SUFFIXES,
    VECTOR_SUFFIXES,
    File,
    decoding,
    read_pixels,
)
from sar_edges.errors import InputError

if TYPE_CHECKING:
    from sar_edges.datasets.grids import Placement

STATE_KIND = "say which with --truth-kind edges or classes, or labels.kind in a recipe"
# How each kind of file is read, in the words that the user is told.
ANNOTATORS = "several people's edges"
BRIGHT, DARK = "bright edges on dark ground", "dark edges on bright ground"
CLASSES, POLYGONS, LINES = "the boundaries between classes", "the outlines of polygons", "lines"


class Label(NamedTuple):
    """A label file's edges, and what it was taken for."""

    annotations: np.ndarray  # float32 (annotators, H, W) in 0..1, and -1 where not labelled
    read_as: str
    was_moved: bool = False  # onto the image's grid

    @property
    def is_outline(self) -> bool:
        """Whether it outlines areas, and so may leave out the edges within them."""
        return self.read_as in (CLASSES, POLYGONS)


class UnclearKindError(InputError):
    """A label raster could show either edges or classes."""


def read_label(
    file: File, image: File | None = None, reading: LabelReading = DEFAULT_READING
) -> Label:
    """A label, placed by its georeferencing if both it and `image` have one."""
    suffix = file.suffix.lower()
    if suffix in VECTOR_SUFFIXES:
        return _read_vectors(file, image, reading)
    placement, nodata = None, None
    if suffix in TIFF_SUFFIXES:
        bands, nodata, placement = _read_tiff(file, image)
    else:
        with decoding(file, "a label") as stream:
            if suffix not in (BITS_SUFFIX, ".mat"):
                bands = read_pixels(stream, suffix, "RGBA")
            else:
                maps = _read_boundaries(stream) if suffix == ".mat" else _read_bits(stream)
                if suffix == ".mat" or len(maps) > 1:
                    return Label(maps.astype(np.float32), ANNOTATORS)
                bands = maps[0, ..., None]
    values = LabelValues.of(bands, nodata, reading)
    if (reading.kind or _apparent_kind(values, file)) == "classes":
        if suffix in (".jpg", ".jpeg"):
            values = _without_ringing(values, file)
        if placement:
            moved = placement.resample(np.where(values.known, values.values, -1), -1)
            values = values._replace(values=moved.clip(0), known=moved >= 0)
        return Label(values.boundaries()[None], CLASSES, bool(placement))
    edges = values.drawn_edges()
    if placement:  # lines are widened first, or a coarser grid would break them
        edges = placement.resample(ndimage.maximum_filter(edges, placement.reduction), -1)
    is_dark = not values.is_blank and values.is_dark_on_bright
    return Label(edges[None], DARK if is_dark else BRIGHT, bool(placement))


def on_valid_pixels(annotations: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Unlabel invalid pixels and their neighbours: a mask often ends where the data do."""
    return np.where(ndimage.minimum_filter(valid, 3), annotations, np.float32(-1))


def _apparent_kind(values: LabelValues, file: File) -> Kind:
    kind = "edges" if values.is_blank else values.apparent_kind()
    if kind is None:
        raise UnclearKindError(
            f"{file} looks neither like thin edges nor like wide classes. "
            f"If it is a label, {STATE_KIND}"
        )
    return kind


def _without_ringing(mask: LabelValues, file: File) -> LabelValues:
    """A JPEG has many values round each outline, which would all count as classes."""
    if np.mean(np.abs(mask.values - 127.5) < 96) > 0.02:
        raise InputError(f"JPEG has blurred the classes of {file}; save them as PNG or TIFF")
    return mask._replace(values=mask.values > 127)


def _read_vectors(file: File, image: File | None, reading: LabelReading) -> Label:
    from sar_edges.datasets.grids import ImageGrid  # loads GDAL
    from sar_edges.datasets.label_vectors import draw_shapes

    grid = ImageGrid.of(image)
    if grid is None or not isinstance(file, Path):
        raise InputError(f"{file} cannot be placed on {image}, which is not a georeferenced TIFF")
    edges, shapes = draw_shapes(file, grid, reading)
    return Label(edges[None], POLYGONS if shapes == "polygons" else LINES)


def _read_tiff(
    file: File, image: File | None
) -> tuple[np.ndarray, float | None, "Placement | None"]:
    """The bands over the image as (H, W, bands), their nodata, and how they lie over it."""
    from rasterio import MemoryFile  # loads GDAL
    from rasterio.enums import MaskFlags
    from rasterio.errors import RasterioError

    from sar_edges.datasets.grids import ImageGrid, Placement
    from sar_edges.scenes.rasters import open_dataset

    with ExitStack() as resources:
        name = str(file)
        if not isinstance(file, Path):
            name = resources.enter_context(MemoryFile(file.read_bytes())).name
        dataset = open_dataset(name, resources)
        placement = Placement.find(file, dataset, ImageGrid.of(image))
        window = placement.window if placement else None
        height, width = (window.height, window.width) if window else dataset.shape
        if (
            height * width > MAX_RASTER_PIXELS
            or dataset.count > 4
            or "complex" in dataset.dtypes[0]
        ):
            raise InputError(
                f"{file} has {dataset.count} {dataset.dtypes[0]} bands of {width} × {height}; "
                f"a label has one band or a colour, and at most {MAX_RASTER_PIXELS:,} pixels"
            )
        try:
            bands = np.moveaxis(dataset.read(window=window), 0, -1)
            if dataset.mask_flag_enums[0] == [MaskFlags.per_dataset]:
                bands = np.where(dataset.read_masks(1, window=window)[..., None], bands, -1.0)
        except RasterioError as error:
            raise InputError(f"{file} is truncated or damaged; write it again") from error
        return bands, dataset.nodata, placement


def _read_bits(stream: BytesIO) -> np.ndarray:
    with np.load(stream) as stored:
        return np.unpackbits(stored["bits"], axis=-1, count=int(stored["width"]))


def _read_boundaries(stream: BytesIO) -> np.ndarray:
    from scipy.io import loadmat

    cells = loadmat(stream, variable_names=["groundTruth"]).get("groundTruth")
    if cells is None:
        raise ValueError("it has no variable groundTruth")
    return np.stack([cell["Boundaries"].item() > 0 for cell in cells.ravel()])
