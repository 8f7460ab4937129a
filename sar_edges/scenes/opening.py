"""From a source and options to a scene. Each reader is imported only when it is needed."""

import os
import re
from contextlib import ExitStack
from contextvars import copy_context
from dataclasses import replace
from typing import Any

import numpy as np

from sar_edges.errors import InputError, ScaleError, UsageError
from sar_edges.machine import count_cores
from sar_edges.scenes.chunks import DECODING_THREADS
from sar_edges.scenes.options import ReadOptions
from sar_edges.scenes.paths import base_name, is_cube, is_remote, looks_like_sentinel1
from sar_edges.scenes.scene import MAX_CHANNELS, Scene

Source = Any  # a path, an array or a DataArray; with `stack`, also a list or tuple of them


def open_scene(
    source: Source, options: ReadOptions | None = None, threads: int | None = 1
) -> Scene:
    """Open a source for reading. Close the scene afterwards, or use it in a `with` block.

    Compressed files are decoded by up to `threads` threads; None is one for each core.
    """
    context = copy_context()
    context.run(DECODING_THREADS.set, threads or count_cores())
    return context.run(_open_scene, source, options or ReadOptions())


def _open_scene(source: Source, options: ReadOptions) -> Scene:
    from sar_edges.scenes import selection

    sources = list(source) if options.stack and isinstance(source, list | tuple) else [source]
    if not 0 < len(sources) <= MAX_CHANNELS:
        raise UsageError(f"a stack has 1 to {MAX_CHANNELS} dates, not {len(sources)}")
    with ExitStack() as resources:
        each = replace(options, stack=False) if len(sources) > 1 else options
        dates = [_open(source, each, resources) for source in sources]
        scene = dates[0]
        if len(dates) > 1:
            from sar_edges.scenes.stacks import stacked

            scene = stacked(dates)
        _refuse_unused(scene, options)
        if scene.spacing is None and scene.geolocation:
            scene.spacing = scene.geolocation.ground_spacing(scene.shape)
        if options.looks != (1, 1):
            scene = selection.multilooked(scene, options.looks)
        scene.window = selection.selected_window(scene, options)
        if options.dem:
            from sar_edges.scenes.terrain import check_coverage

            check_coverage(scene, options.dem)
        scene.resources, scene.concurrent = resources.pop_all(), True
    return scene


def describe_source(source: Source, options: ReadOptions) -> dict[str, Any]:
    """What `info` shows. A scale that cannot be told is a finding here, not an error."""
    try:
        with open_scene(source, options) as scene:
            return scene.describe()
    except ScaleError as error:
        if options.scale:
            raise
        with open_scene(source, _WithoutScale(**vars(options))) as scene:
            return scene.describe() | {"read_as": f"unknown: {error}", "scale": None}


class _WithoutScale(ReadOptions):
    """For a scene that is only to be described."""

    needs_scale = False


def _open(source: Source, options: ReadOptions, resources: ExitStack) -> Scene:
    from sar_edges.scenes import arrays, dataarrays

    if isinstance(source, str | os.PathLike):
        path = os.fspath(source)
        scene = _open_path(path, options, resources)
        scene.files = scene.files or (path,)
        if is_remote(path):  # the name goes into outputs, and a URL may carry a secret
            scene.name = re.sub(r"(?<=://)[^/@]*@|(?<!/vsicurl)\?[^}]*", "", path)
        return scene
    if dataarrays.is_dataarray(source):
        return dataarrays.open_dataarray(source, options)
    try:
        array = np.asanyarray(source)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UsageError(f"a {type(source).__name__} is not a path or an array: {error}") from error
    return arrays.open_array("the array", "array", lambda: array, options)


def _open_path(path: str, options: ReadOptions, resources: ExitStack) -> Scene:
    local, name = not is_remote(path), base_name(path)
    suffix = os.path.splitext(name)[1].lower()
    if local and not os.path.exists(path):
        raise UsageError(f"{path} does not exist")
    if local and not os.path.isdir(path) and not os.path.getsize(path):
        raise InputError(f"{path} is empty (0 bytes); fetch or write it again")
    if is_cube(path):
        from sar_edges.scenes.cubes import open_cube

        return open_cube(path, options, resources)
    if looks_like_sentinel1(path):
        from sar_edges.scenes.sentinel1.reader import open_sentinel1

        if scene := open_sentinel1(path, options, resources):
            return scene
    if local and suffix == ".npy":
        from sar_edges.scenes.arrays import open_npy

        return open_npy(path, options)
    if local and suffix == ".mat":
        from sar_edges.scenes.matlab import open_mat

        return open_mat(path, options, resources)
    in_snap = suffix == ".img" and os.path.dirname(os.path.abspath(path)).endswith(".data")
    if local and (suffix in (".dim", ".data") or in_snap or re.fullmatch(r"[iq](_.*)?\.img", name)):
        from sar_edges.scenes.snap import open_snap

        return open_snap(path, options, resources)
    if suffix in (".h5", ".hdf5", ".he5") and (local or re.match(r"/vsi|\w+://", path)):
        from sar_edges.scenes.hdf5 import open_product

        if scene := open_product(path, options, resources):
            return scene
    from sar_edges.scenes.rasters import open_raster

    if scene := open_raster(path, options, resources):
        return scene
    from sar_edges.scenes.cubes import open_cube

    return open_cube(path, options, resources)


def _refuse_unused(scene: Scene, options: ReadOptions) -> None:
    """An option that the reader had no use for must not pass as if it had been obeyed."""
    needs = {"swath": "swaths", "burst": "bursts", "dem": "dem"}
    for option, detail in needs.items():
        if getattr(options, option) and detail not in scene.details:
            raise UsageError(f"--{option} does not apply to {scene.name} ({scene.summary})")
