"""Small scenes, and ways to look at a batch's folder."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import rasterio
from rasterio.transform import from_origin

from sar_edges.batch.report import REPORT_NAME

UTM = {"crs": "EPSG:32631", "transform": from_origin(500_000, 5_000_000, 10, 10)}


def write_scene(path, shape=(64, 80), seed=0, tags=None, **georeferencing):
    """Complex speckle with a step down its middle."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(seed).standard_normal((*shape, 2), np.float32)
    pixels[:, shape[1] // 2 :] *= 5
    profile = {"height": shape[0], "width": shape[1], "count": 1, "dtype": "complex64"}
    with rasterio.open(path, "w", "GTiff", **profile, **(georeferencing or UTM)) as dataset:
        dataset.write(pixels.view(np.complex64)[..., 0], 1)
        dataset.update_tags(**(tags or {}))
    return path


def write_scenes(folder, count, shape=(64, 80)):
    return [write_scene(folder / f"s{seed:02}.tif", shape, seed) for seed in range(count)]


def contents(folder):
    """Every file and folder, hidden ones too, but for the report, which holds timings."""
    return {
        str(path.relative_to(folder)): path.read_bytes() if path.is_file() else None
        for path in folder.rglob("*")
        if path.name != REPORT_NAME
    }


def visible(folder):
    """The files that look finished."""
    names = os.listdir(folder) if folder.is_dir() else []
    return {
        name: (folder / name).read_bytes()
        for name in names
        if name[0] != "." and name != REPORT_NAME
    }


def start(*arguments, **popen):
    """`sar-edges detect` as a process of its own."""
    command = [sys.executable, "-m", "sar_edges", "detect", *map(str, arguments), "--model", "gr"]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **popen
    )
