"""Which axes of a cube are its rows and columns."""

from collections.abc import Sequence

_ROWS = {
    "y", "lat", "latitude", "northing", "y_coordinates", "ycoordinates", "projection_y_coordinate",
    "row", "rows", "line", "lines", "azimuth", "azimuth_time",
}  # fmt: skip
_COLUMNS = {
    "x", "lon", "longitude", "easting", "x_coordinates", "xcoordinates", "projection_x_coordinate",
    "col", "cols", "column", "columns", "pixel", "pixels", "sample", "samples", "range",
    "slant_range_time", "ground_range",
}  # fmt: skip
_OTHERS = {"time", "t", "date", "band", "bands", "pol", "polarization", "polarisation", "variable"}


def image_axes(names: Sequence[Sequence[object]], shape: Sequence[int]) -> tuple[int, int]:
    """The positions of the row axis and the column axis, given all the names that each axis has.

    Where the names do not tell, they are the last two that are not named as something else.
    """
    words = [{str(name).lower() for name in each} for each in names]
    rows, cols = ([i for i, each in enumerate(words) if each & kind] for kind in (_ROWS, _COLUMNS))
    if len(rows) == len(cols) == 1 and rows != cols:
        return rows[0], cols[0]
    rest = [i for i, each in enumerate(words) if not each & _OTHERS]
    rest = rest if len(rest) > 1 else list(range(len(words)))
    first, second = rest[:2] if bands_last([shape[i] for i in rest]) else rest[-2:]
    return first, second


def bands_last(sizes: Sequence[int]) -> bool:
    """Whether a shape is (rows, columns, bands)."""
    return len(sizes) == 3 and sizes[2] < sizes[0] and sizes[2] <= max(sizes[1], 4)
