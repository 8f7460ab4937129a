"""Polygons and lines in any CRS, drawn as edges on an image's pixels. Needs GDAL."""

from pathlib import Path

import numpy as np
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio.features import rasterize

from sar_edges.datasets.grids import ImageGrid, is_geographic
from sar_edges.datasets.label_values import LabelValues, with_rim
from sar_edges.datasets.labels import LabelReading
from sar_edges.errors import InputError
from sar_edges.scenes.earth import unwrap

MARGIN = 16  # pixels; shapes are cut this far outside the image, where the cut does not show
PIECES = 64  # a side as long as the image is split into so many, as it bends in another CRS


def draw_shapes(path: Path, grid: ImageGrid, reading: LabelReading) -> tuple[np.ndarray, str]:
    """1 on outlines and lines, 0 on other labelled ground, -1 elsewhere; and what the file held."""
    shapes = _read_shapes(path, grid, reading.layer)
    dimensions = shapely.get_dimensions(shapes)
    polygons, lines = shapes[dimensions == 2], shapes[dimensions == 1]
    edges, labelled = np.zeros((2, *grid.shape), bool)
    if len(polygons):
        largest_first = polygons[np.argsort(-shapely.area(polygons), kind="stable")]
        numbered = zip(largest_first, range(1, len(polygons) + 1), strict=True)
        numbers = rasterize(numbered, grid.shape, dtype="int32")
        edges |= LabelValues(numbers, np.ones(grid.shape, bool)).boundaries() > 0
        labelled |= numbers > 0
    if len(lines):
        edges |= rasterize(lines, grid.shape, dtype="uint8") > 0
        spanned = shapely.convex_hull(shapely.geometrycollections(lines))
        labelled |= edges | (rasterize([spanned], grid.shape, dtype="uint8") > 0)
    if not labelled.any():
        raise grid.missed_by(path)
    known = with_rim(labelled) | (reading.outside == "background")
    return np.where(known, edges, np.float32(-1)), "polygons" if len(polygons) else "lines"


def _read_shapes(path: Path, grid: ImageGrid, layer: str) -> np.ndarray:
    """The single polygons and lines over the image, in its columns and rows."""
    try:
        layer = _choose_layer(path, layer)
        crs = pyogrio.read_info(path, layer)["crs"]
        x, y = grid.knots(crs, MARGIN)
        box = x.min(), y.min(), x.max(), y.max()
        wraps = is_geographic(crs) and max(-box[0], box[2]) > 180
        read = pyogrio.raw.read(path, layer, columns=[], force_2d=True, bbox=None if wraps else box)
    except (DataSourceError, DataLayerError) as error:
        raise InputError(f"{path} cannot be read as polygons or lines ({error})") from error
    shapes = _single(shapely.make_valid(shapely.from_wkb(read[2], on_invalid="fix")))
    if wraps:
        west = shapely.bounds(shapes)[:, 0]
        points, owners = shapely.get_coordinates(shapes, return_index=True)
        points[:, 0] += (unwrap(west, box[0]) - west)[owners]
        shapes = shapely.set_coordinates(shapes, points)
    shapes = _single(shapely.intersection(shapes, shapely.box(*box)))
    if not len(shapes):
        raise grid.missed_by(path)
    shapes = shapely.segmentize(shapes, (box[2] - box[0]) / PIECES)
    return shapely.transform(shapes, lambda points: grid.pixels(points, crs))


def _choose_layer(path: Path, wanted: str) -> str:
    layers = pyogrio.list_layers(path)
    names = [name for name, geometry in layers if geometry and "Point" not in geometry]
    if not names:
        raise InputError(f"{path} holds no polygons or lines, and so no edge")
    if wanted in names or (len(names) == 1 and not wanted):
        return wanted or names[0]
    raise InputError(
        f"{path} has the layers {', '.join(names)}; "
        "choose one with --truth-layer, or labels.layer in a recipe"
    )


def _single(shapes: np.ndarray) -> np.ndarray:
    """The polygons and lines within any multiple geometries and collections."""
    while (shapely.get_type_id(shapes) > shapely.GeometryType.POLYGON).any():
        shapes = shapely.get_parts(shapes)
    return shapes[(shapely.get_dimensions(shapes) > 0) & ~shapely.is_empty(shapes)]
