"""MATLAB's .mat files: the one image among their variables."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from sar_edges.errors import InputError
from sar_edges.scenes.arrays import open_array
from sar_edges.scenes.bands import Band
from sar_edges.scenes.channels import scene_of_bands
from sar_edges.scenes.options import ReadOptions
from sar_edges.scenes.scene import Scene
from sar_edges.window import Window

MAX_VALUES = 2**28  # before version 7.3 a variable can only be read whole
_NUMERIC = ("double", "single", "int", "uint")


def open_mat(path: str, options: ReadOptions, resources: ExitStack) -> Scene:
    """The scene of a .mat file. Where it holds several images, `bidx` says which."""
    with open(path, "rb") as file:
        if file.read(520)[512:].startswith(b"\x89HDF"):
            return _open_hdf5(path, options, resources)
    from scipy.io import loadmat, whosmat

    listed = _guarded(path, lambda: whosmat(path))
    shapes = {name: shape for name, shape, kind in listed if kind.startswith(_NUMERIC)}
    name, options = _choose(path, shapes, options)
    if np.prod(shapes[name], dtype=float) > MAX_VALUES:
        raise InputError(f"{path} has more than {MAX_VALUES:,} values; save it with -v7.3")
    array = _guarded(path, lambda: loadmat(path, variable_names=[name])[name])
    return open_array(path, f"MATLAB variable {name}", lambda: array, options)


def _guarded(path: str, load: Callable[[], np.ndarray]) -> np.ndarray:
    try:
        return load()
    except Exception as error:  # SciPy's parser raises many kinds
        raise InputError(f"{path} is not a complete MATLAB file: {error}") from error


def _open_hdf5(path: str, options: ReadOptions, resources: ExitStack) -> Scene:
    from sar_edges.scenes.hdf5 import dataset_bands, open_file

    file = open_file(path, resources)
    shapes = {
        name: item.shape
        for name, item in file.items()
        if hasattr(item, "shape")
        and bytes(item.attrs.get("MATLAB_class", b"double")).decode().startswith(_NUMERIC)
    }
    name, options = _choose(path, shapes, options)
    bands = [_transposed(band) for band in dataset_bands(path, file[name])]
    return scene_of_bands(path, f"MATLAB variable {name}", bands, options, len(bands) == 3)


def _transposed(band: Band) -> Band:
    """MATLAB stores columns first."""

    def read(window: Window) -> np.ndarray:
        return band.read(Window(window.row, window.col, window.height, window.width)).T

    return replace(band, read=read, shape=band.shape[::-1], block_rows=band.shape[1])


def _choose(
    path: str, shapes: dict[str, tuple[int, ...]], options: ReadOptions
) -> tuple[str, ReadOptions]:
    images = [name for name, shape in shapes.items() if sum(size > 1 for size in shape) > 1]
    images = images or list(shapes)
    if len(images) == 1:
        return images[0], options
    if not images:
        raise InputError(f"{path} holds no numeric array")
    if not options.bidx or options.bidx > len(images):
        listed = ", ".join(f"{number} for {name}" for number, name in enumerate(images, 1))
        raise InputError(f"{path} holds several images; choose with --bidx: {listed}")
    return images[options.bidx - 1], replace(options, bidx=None)
