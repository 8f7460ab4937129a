"""The strip of low, non-zero noise that borders Sentinel-1 images, found from the pixels.

Thermal noise alone keeps real ground above these limits, which are in digital numbers.
"""

import re
from functools import cache

import numpy as np

from sar_edges.scenes.kernels import dark_border_widths
from sar_edges.scenes.scene import Channel, Pixels
from sar_edges.window import Window

_SIDE_DEPTH, _END_DEPTH = 2000, 640  # how many columns and rows the strip can reach in
_RAMP = 12  # the samples over which it climbs to the image's level
_CLEAN_VERSION, _CLEAN_DAY = 2.90, "20180313"  # the processor that removes nearly all of it
_NARROW = 128  # samples

Limits = tuple[tuple[float, int], ...]  # levels under which it is noise, and up to what width


def grd_limits(version: float | None, co_polarised: bool) -> Limits:
    """The limits for a GRD, in the order to try them.

    Calm water can be as dark as 20 to 30, or 15 in cross-polarisation, but is seldom so narrow.
    """
    is_old = version is None or version < _CLEAN_VERSION
    return ((30.0, _NARROW), (20.0, _SIDE_DEPTH)) * (is_old and co_polarised) + (
        (13.0, _SIDE_DEPTH),
    )


def limits_for_crop(file_name: str, tags: dict[str, str], dtype: str) -> Limits:
    """The limits for a measurement TIFF that has lost its annotation; none for other rasters."""
    tagged = re.fullmatch(r"Sentinel-1 IPF (\d+\.\d+)", tags.get("TIFFTAG_SOFTWARE", ""))
    named = re.match(r"s1.-\w\w-grd-([hv])([hv])-(\d{8})?", file_name.lower())
    if dtype == "uint16" and (tagged or named):
        dated = _CLEAN_VERSION if named and (named[3] or "") >= _CLEAN_DAY else None
        return grd_limits(
            float(tagged[1]) if tagged else dated, bool(named and named[1] == named[2])
        )
    return ((8.0, _SIDE_DEPTH),) if tagged and dtype == "complex_int16" else ()


def without_dark_border(channel: Channel, shape: tuple[int, int], limits: Limits) -> Channel:
    """Invalidate the strip. Each line is judged alone, so the windows read make no difference."""
    rows, cols = shape
    depth, end_depth = min(_SIDE_DEPTH, cols), min(_END_DEPTH, rows)

    def widths(lines: np.ndarray) -> np.ndarray:
        ends, lines = np.full(len(lines), -1), np.abs(lines) if lines.dtype.kind == "c" else lines
        for limit, widest in limits:
            ends = np.where(ends < 0, dark_border_widths(lines, limit, widest), ends)
        return np.where(ends > 0, np.minimum(ends + _RAMP, lines.shape[1]), 0)

    @cache
    def end_widths(top: bool, col: int, width: int) -> np.ndarray:
        lines = channel(Window(col, 0 if top else rows - end_depth, width, end_depth))[0].T
        return widths(lines if top else lines[:, ::-1])

    def read(window: Window, phase: bool = False) -> Pixels:
        col, row, width, height = window
        left, right = col < depth, col + width > cols - depth
        first, stop = 0 if left else col, cols if right else col + width
        first, stop = min(first, cols - depth if right else first), max(stop, depth * left)
        amplitude, valid = channel(Window(first, row, stop - first, height), phase)
        inside = np.s_[:, col - first : col - first + width]
        borders = [
            widths(amplitude[:, :depth]) - col if left else None,
            widths(amplitude[:, ::-1][:, :depth]) - (cols - col - width) if right else None,
            end_widths(True, col, width) - row if row < end_depth else None,
            end_widths(False, col, width) - (rows - row - height)
            if row + height > rows - end_depth
            else None,
        ]
        amplitude, valid = amplitude[inside], valid[inside]
        for array in (amplitude, valid):
            sides = (array, array[:, ::-1], array.T, array.T[:, ::-1])
            for lines, ends in zip(sides, borders, strict=True):
                if ends is not None and ends.max() > 0:
                    near = lines[:, : ends.max()]
                    near[np.arange(near.shape[1]) < ends[:, None]] = 0
        return amplitude, valid

    return read
