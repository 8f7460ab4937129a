"""The strip of low, non-zero noise that borders Sentinel-1 images, found from the pixels.

Thermal noise alone keeps real ground above these limits, which are in digital numbers.
"""

import re
from functools import cache

import numpy as np

from sar_edges.scenes.kernels import dark_lead
from sar_edges.scenes.scene import Channel, Pixels
from sar_edges.window import Window

_SIDE_DEPTH, _END_DEPTH = 2000, 640  # how many columns and rows the strip can reach in
_RAMP = 12  # the samples over which it climbs to the image's level
_CLEAN_SINCE = 2.90  # the processor version that removes nearly all of it


def grd_limits(version: float | None, co_polarised: bool) -> tuple[float, ...]:
    """The levels under which a GRD's border is noise, in the order to try them."""
    if version is not None and version >= _CLEAN_SINCE:
        return (12.0,)
    return (30.0 if co_polarised else 20.0, 12.0)


def limits_for_crop(tags: dict[str, str], dtype: str) -> tuple[float, ...]:
    """The limits for a measurement TIFF that has lost its annotation; none for other rasters."""
    found = re.fullmatch(r"Sentinel-1 IPF (\d+\.\d+)", tags.get("TIFFTAG_SOFTWARE", ""))
    if found and dtype == "uint16":
        return grd_limits(float(found[1]), co_polarised=False)
    return (8.0,) if found and dtype == "complex_int16" else ()


def without_dark_border(
    channel: Channel, shape: tuple[int, int], limits: tuple[float, ...]
) -> Channel:
    """Invalidate the strip. Each line is judged alone, so the windows read make no difference."""
    rows, cols = shape
    depth, end_depth = min(_SIDE_DEPTH, cols), min(_END_DEPTH, rows)

    def lead(lines: np.ndarray) -> np.ndarray:
        ends, lines = np.full(len(lines), -1), np.abs(lines) if lines.dtype.kind == "c" else lines
        for limit in limits:
            ends = np.where(ends < 0, dark_lead(lines, limit), ends)
        return np.where(ends > 0, np.minimum(ends + _RAMP, lines.shape[1]), 0)

    @cache
    def end_lead(top: bool, col: int, width: int) -> np.ndarray:
        lines = channel(Window(col, 0 if top else rows - end_depth, width, end_depth))[0].T
        return lead(lines if top else lines[:, ::-1])

    def read(window: Window, phase: bool = False) -> Pixels:
        col, row, width, height = window
        left, right = col < depth, col + width > cols - depth
        first, stop = 0 if left else col, cols if right else col + width
        first, stop = min(first, cols - depth if right else first), max(stop, depth * left)
        amplitude, valid = channel(Window(first, row, stop - first, height), phase)
        inside = np.s_[:, col - first : col - first + width]
        leads = [
            lead(amplitude[:, :depth]) - col if left else None,
            lead(amplitude[:, ::-1][:, :depth]) - (cols - col - width) if right else None,
            end_lead(True, col, width) - row if row < end_depth else None,
            end_lead(False, col, width) - (rows - row - height)
            if row + height > rows - end_depth
            else None,
        ]
        amplitude, valid = amplitude[inside], valid[inside]
        for array in (amplitude, valid):
            sides = (array, array[:, ::-1], array.T, array.T[:, ::-1])
            for lines, ends in zip(sides, leads, strict=True):
                if ends is not None and ends.max() > 0:
                    near = lines[:, : ends.max()]
                    near[np.arange(near.shape[1]) < ends[:, None]] = 0
        return amplitude, valid

    return read
