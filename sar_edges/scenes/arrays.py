"""Arrays in memory, and the files that hold nothing else: .npy and .mat. No GDAL is imported."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sar_edges.errors import InputError
from sar_edges.scenes.axes import bands_last
from sar_edges.scenes.bands import Band
from sar_edges.scenes.channels import scene_of_bands
from sar_edges.scenes.options import ReadOptions
from sar_edges.scenes.scene import MAX_BANDS, Scene, check_size
from sar_edges.window import Window


def array_bands(name: str, load: Callable[[], Any]) -> list[Band]:
    """The bands of an image shaped (H, W), (bands, H, W) or (H, W, bands).

    `load` gives the array, or anything sliced like one, and is called for each read.
    """
    shape, dtype = load().shape, load().dtype
    parts = [dtype[part] for part in dtype.names or ()]
    if len(parts) not in (0, 2) or any(part.kind not in "iufc" for part in parts or [dtype]):
        raise InputError(f"{name} holds {dtype} values, not real or complex numbers")
    lead = 0
    while len(shape) - lead > 3 and shape[lead] == 1:
        lead += 1
    sizes = shape[lead:]
    if len(sizes) not in (2, 3) or 0 in sizes:
        raise InputError(
            f"{name} has shape {shape}; an image is (rows, columns), "
            "(bands, rows, columns) or (rows, columns, bands), and is not empty"
        )
    last = bands_last(sizes)
    count, plane = (sizes[2], sizes[:2]) if last else (int(np.prod(sizes[:-2])), sizes[-2:])
    check_size(name, plane)
    if count > MAX_BANDS:
        raise InputError(f"{name} has shape {shape}; the limit is {MAX_BANDS} bands")

    def band(index: int) -> Band:
        which = (index,) * (len(sizes) - 2)

        def cut(window: Window) -> Any:
            key = window.slices + which if last else which + window.slices
            return load()[(0,) * lead + key]

        found = Band(lambda window: np.asarray(cut(window)), plane, dtype)
        if np.ma.isMaskedArray(load()):
            found.mask = lambda window: np.ascontiguousarray(~np.ma.getmaskarray(cut(window)))
        return found

    return [band(index) for index in range(count)]


def open_array(name: str, kind: str, load: Callable[[], Any], options: ReadOptions) -> Scene:
    """The scene of an array that says nothing about itself."""
    bands = array_bands(name, load)
    pictorial = bands[0].dtype == np.uint8 or bands_last(load().shape[-3:])
    colour = len(bands) in (3, 4) and pictorial and not bands[0].is_complex
    return scene_of_bands(name, kind, bands, options, colour)


def open_npy(path: str, options: ReadOptions) -> Scene:
    """A .npy file, mapped afresh for each read so that memory does not grow with its size."""

    def load() -> np.memmap:
        try:
            return np.lib.format.open_memmap(path, mode="r")
        except Exception as error:  # NumPy's header parser raises many kinds
            raise InputError(f"{path} is not a complete .npy array of numbers: {error}") from error

    array = load()
    if array.nbytes <= 2**26:
        return open_array(path, "NumPy array", lambda: array, options)
    order: Any = "C" if array.flags.c_contiguous else "F"
    mapped = partial(
        np.memmap, os.path.realpath(path), array.dtype, "r", array.offset, array.shape, order
    )
    return open_array(path, "NumPy array", mapped, options)
