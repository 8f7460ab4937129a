"""From a source and options to a scene. Each reader is imported only when it is needed."""

import os
from contextlib import ExitStack
from typing import Any

import numpy as np

from sar_edges.errors import InputError, UsageError
from sar_edges.scenes.options import ReadOptions
from sar_edges.scenes.paths import is_remote
from sar_edges.scenes.scene import Scene

Source = Any  # a path, an array or a DataArray; with `stack`, a list or tuple of them


def open_scene(source: Source, options: ReadOptions | None = None) -> Scene:
    """Open a source for reading. Close the scene afterwards, or use it in a `with` block."""
    from sar_edges.scenes import arrays

    options = options or ReadOptions()
    with ExitStack() as resources:
        if isinstance(source, str | os.PathLike):
            path = os.fspath(source)
            if not is_remote(path) and not os.path.exists(path):
                raise UsageError(f"{path} does not exist")
            if path.endswith(".npy"):
                scene = arrays.open_npy(path, options, resources)
            else:
                from sar_edges.scenes.rasters import open_raster

                scene = open_raster(path, options, resources)
        else:
            array = np.asanyarray(source)
            scene = arrays.open_array("the array", "array", lambda: array, options)
        if options.window:
            window = options.window.intersection(scene.grid)
            if window is None:
                raise InputError(f"--window lies outside {scene.name}")
            scene.window = window
        scene.resources = resources.pop_all()
    return scene
