"""The calibration table of an image: the digital number that a sigma nought of 1 would have."""

from functools import cache
from io import BytesIO

import numpy as np

from sar_edges.scenes.safe_xml import number, numbers, parse_xml, reporting_damage
from sar_edges.scenes.scene import MAX_COLUMNS, MAX_ROWS
from sar_edges.scenes.sentinel1.mosaic import ReadInto
from sar_edges.scenes.sentinel1.product import Product
from sar_edges.window import Window


def unit_amplitude(product: Product, member: str) -> ReadInto:
    """The table as an image, to be debursted, levelled and multilooked as the pixels are."""

    document = product.read(member)  # now, since the table may be needed once the product is closed

    @cache
    def vectors() -> tuple[np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
        listed = parse_xml(product.path(member), BytesIO(document)).findall(
            "calibrationVectorList/calibrationVector"
        )
        with reporting_damage(product.path(member)):
            lines = np.array([number(each, "line", -MAX_ROWS, MAX_ROWS) for each in listed])
            knots = [
                (numbers(each, "pixel", 0, MAX_COLUMNS), numbers(each, "sigmaNought", 1e-6))
                for each in listed
            ]
            if not listed or (np.diff(lines) < 0).any() or any(len(x) != len(y) for x, y in knots):
                raise ValueError("its calibration vectors are incomplete")
        return lines, knots

    def read(window: Window, values: np.ndarray, valid: np.ndarray) -> None:
        lines, knots = vectors()
        cols = np.arange(window.col, window.col + window.width)
        at = np.interp(np.arange(window.row, window.row + window.height), lines, range(len(lines)))
        for index in range(int(at[0]), int(at[-1]) + 1):
            above, below = (
                np.interp(cols, *knots[min(each, len(knots) - 1)]).astype(np.float32)
                for each in (index, index + 1)
            )
            rows = slice(*np.searchsorted(at, [index, index + 1]))
            np.multiply(np.float32(at[rows, None] - index), below - above, out=values[rows])
            values[rows] += above
        valid[:] = True

    return read
