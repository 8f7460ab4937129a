"""An image's place on the ground, and putting a georeferenced label on its pixels. Needs GDAL."""

import math
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rasterio.crs import CRS
from rasterio.windows import Window as RasterWindow
from scipy import ndimage

from sar_edges.datasets.reading import MAX_RASTER_PIXELS, TIFF_SUFFIXES, File
from sar_edges.errors import InputError
from sar_edges.scenes.earth import LONLAT, reproject, unwrap
from sar_edges.scenes.geolocation import Geolocation, lattice
from sar_edges.scenes.rasters import open_dataset, raster_geolocation
from sar_edges.window import Window

KNOTS = 129  # on each axis; between them a change of CRS is taken to be linear
ROWS_AT_ONCE = 512


class ImageGrid(NamedTuple):
    """A georeferenced image's pixels."""

    path: Path
    shape: tuple[int, int]
    geolocation: Geolocation

    @classmethod
    def of(cls, image: File | None) -> "ImageGrid | None":
        """The grid of a GeoTIFF, and None for any other image."""
        if not isinstance(image, Path) or image.suffix.lower() not in TIFF_SUFFIXES:
            return None
        with ExitStack() as resources:
            dataset = open_dataset(str(image), resources)
            geolocation, shape = raster_geolocation(dataset), dataset.shape
        if math.prod(shape) > MAX_RASTER_PIXELS:
            raise InputError(
                f"{image} has over {MAX_RASTER_PIXELS:,} pixels; cut out the labelled parts"
            )
        return cls(image, shape, geolocation) if geolocation else None

    def knots(self, crs: str | None, margin: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """The x and y in `crs` of a lattice from corner to corner. None is the image's own CRS."""
        height, width = self.shape
        spanned = Window(-margin, -margin, width + 2 * margin, height + 2 * margin)
        x, y = self.geolocation.xy(*lattice(spanned, KNOTS))
        if crs and self.geolocation.crs:
            x, y = reproject(self.geolocation.crs, crs, x, y)
        return (unwrap(x, x[0, 0]) if is_geographic(crs) else x), y

    def pixels(self, points: np.ndarray, crs: str | None) -> np.ndarray:
        """The (column, row) of each (x, y) in or near the image."""
        place = self.geolocation
        crs = (crs or place.crs) if place.crs else None
        if place.affine is None:
            rows, columns = place.pixels(*reproject(crs, LONLAT, *points.T), self.shape)
            return np.column_stack([columns, rows])
        x, y = reproject(crs, place.crs, *points.T)
        x = unwrap(x, place.affine.c + 90) if is_geographic(place.crs) else x
        return np.column_stack(~place.affine @ (x, y))

    def missed_by(self, label: File) -> InputError:
        """The error for a label that lies elsewhere."""
        return InputError(
            f"{label} labels no part of {self.path}; check that the two belong together, "
            "and that each states the right CRS"
        )


class Placement(NamedTuple):
    """The part of a label raster over an image, and where the image's pixels lie in it."""

    window: RasterWindow
    knots: np.ndarray  # (2, KNOTS, KNOTS): rows and columns within the window
    shape: tuple[int, int]  # the image's

    @classmethod
    def find(cls, label: File, dataset: Any, grid: ImageGrid | None) -> "Placement | None":
        """None where the label is taken pixel for pixel, on the image's grid or on no known one."""
        own = raster_geolocation(dataset)
        if grid is None or own is None:
            return None
        x, y = grid.knots(own.crs)
        if own.affine is None:  # radar geometry, which must be the image's own
            if own.crs is None or grid.geolocation.crs is None:
                return None
            corners = np.column_stack([x[::64, ::64].ravel(), y[::64, ::64].ravel()])
            found = ImageGrid(grid.path, dataset.shape, own).pixels(corners, own.crs)
            if np.abs(found - grid.pixels(corners, own.crs)).max() < 2:
                return None
            raise InputError(
                f"the control points of {label} are not those of {grid.path}; "
                "geocode the label, or save it on the image's own grid"
            )
        if is_geographic(own.crs):
            x = unwrap(x, (own.affine @ (dataset.width / 2, 0))[0])
        knots = np.array(~own.affine @ (x, y))[::-1]
        unmoved = lattice(Window(0, 0, *grid.shape[::-1]), KNOTS)
        if dataset.shape == grid.shape and np.abs(knots - unmoved).max() < 0.1:
            return None
        start = np.floor(knots.min((1, 2))).clip(0, dataset.shape).astype(int)
        stop = np.ceil(knots.max((1, 2))).clip(0, dataset.shape).astype(int)
        if not (start < stop).all():
            raise grid.missed_by(label)
        window = RasterWindow.from_slices(*zip(start.tolist(), stop.tolist(), strict=True))
        return cls(window, knots - start[:, None, None], grid.shape)

    @property
    def reduction(self) -> int:
        """How many of the label's pixels one of the image's spans, at least 1."""
        spans = (
            np.hypot(*np.diff(self.knots, axis=axis + 1)).mean() * (KNOTS - 1) / length
            for axis, length in enumerate(self.shape)
        )
        return math.ceil(max(1, *spans) - 0.01)

    def resample(self, plane: np.ndarray, fill: float) -> np.ndarray:
        """The window's pixel under the centre of each of the image's, or `fill` outside it."""
        result = np.empty(self.shape, plane.dtype)
        rows, columns = ((np.arange(n) + 0.5) * (KNOTS - 1) / n for n in self.shape)
        for top in range(0, self.shape[0], ROWS_AT_ONCE):
            part = slice(top, top + ROWS_AT_ONCE)
            at = np.meshgrid(rows[part], columns, indexing="ij")
            places = [np.floor(ndimage.map_coordinates(each, at, order=1)) for each in self.knots]
            result[part] = ndimage.map_coordinates(plane, places, order=0, cval=fill)
        return result


def is_geographic(crs: str | None) -> bool:
    """Whether x is a longitude."""
    return bool(crs and CRS.from_user_input(crs).is_geographic)
