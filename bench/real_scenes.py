"""Score default maps on real scenes with published labels, and print the tables of the manual.

    SAR_EDGES_DATA=FOLDER python -m bench.real_scenes [--model NAME|FILE]

docs/real-scenes.md says what FOLDER/truth holds. Orfeo ToolBox's rows need its otbcli programs.
"""

import argparse
import json
import os
import shutil
import subprocess
import warnings
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout, suppress
from functools import partial
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import rasterio
import torch

import sar_edges
from sar_edges.cli import main as command_line
from sar_edges.evaluation.tables import table
from sar_edges.models.metadata import DEFAULT_MODEL
from sar_edges.simulation.speckle import add_speckle
from sar_edges.speckle import SENSORS

TOUZI, MEAN_SHIFT = "otbcli_EdgeExtraction", "otbcli_Segmentation"
TOUZI_RADII = (4, 7)


class Group(NamedTuple):
    """A column: amplitudes of shape (channels, H, W), each with its label file."""

    title: str
    scenes: list[tuple[np.ndarray, Path]]
    tolerance: int  # pixels
    is_water: bool = False


class Method(NamedTuple):
    """A row. One that is not thin gives a strength, whose threshold the scorer chooses."""

    title: str
    draw: Callable[[np.ndarray], np.ndarray]
    is_thin: bool = True
    on_water: bool = True


def read(path: Path) -> np.ndarray:
    with rasterio.open(path) as raster:
        return raster.read().astype(np.float32)


def groups(truth: Path) -> Iterator[Group]:
    def waters(folder: str) -> Iterator[tuple[np.ndarray, Path]]:
        for mask in sorted((truth / folder).glob("*-water.tif")):
            yield read(mask.with_name(mask.name.replace("-water", "")))[:1], mask

    bands = np.sqrt(read(truth / "fields/flevoland.tif"))
    segments = truth / "fields/flevoland-segments.tif"
    yield Group("Flevoland, one polarisation", [(band[None], segments) for band in bands], 2)
    yield Group("Flevoland, all three", [(bands, segments)], 2)
    clean = torch.from_numpy(read(truth / "fields/lelystad-clean.tif"))
    speckled = add_speckle(clean, 1, SENSORS["iw2"], torch.Generator().manual_seed(0)).numpy()
    yield Group("Lelystad", [(speckled, truth / "fields/lelystad-edges.tif")], 3)
    yield Group("Floods", [(10 ** (db / 20), mask) for db, mask in waters("floods")], 2, True)
    yield Group("Coasts", [(np.sqrt(power), mask) for power, mask in waters("coasts")], 5, True)


def edges(model: str, amplitude: np.ndarray, **options: Any) -> np.ndarray:
    options |= {"scale": "amplitude", "stack": len(amplitude) > 1}
    return sar_edges.detect(amplitude, model, **options).edges


def regions(model: str, amplitude: np.ndarray) -> np.ndarray:
    options: dict[str, Any] = {"model": model, "scale": "amplitude", "stack": len(amplitude) > 1}
    return outlines(sar_edges.segment(amplitude, **options).labels)


def outlines(numbers: np.ndarray) -> np.ndarray:
    down, across = (np.diff(numbers, axis=axis, append=numbers.take([-1], axis)) for axis in (0, 1))
    return (down != 0) | (across != 0)


def touzi(radius: int, amplitude: np.ndarray) -> np.ndarray:
    mean = np.sqrt(np.mean(np.nan_to_num(amplitude) ** 2, axis=0, keepdims=True))
    radii = [f"-filter.touzi.{axis}radius {radius}" for axis in "xy"]
    return np.nan_to_num(otb(mean, f"{TOUZI} -filter touzi {' '.join(radii)} -out")).clip(0, 1)


def mean_shift(amplitude: np.ndarray) -> np.ndarray:
    decibels = 20 * np.log10(amplitude.clip(1e-6))
    settings = f"-filter.meanshift.ranger {3 * len(amplitude) ** 0.5} -filter.meanshift.minsize 100"
    return outlines(otb(decibels, f"{MEAN_SHIFT} {settings} -mode raster -mode.raster.out"))


def otb(bands: np.ndarray, command: str) -> np.ndarray:
    with TemporaryDirectory() as folder:
        source, result = Path(folder, "in.tif"), Path(folder, "out.tif")
        with rasterio.open(source, "w", "GTiff", *bands.shape[::-1], dtype="float32") as raster:
            raster.write(bands)
        words = [*command.split(), result, "float", "-in", source]
        subprocess.run(words, check=True, capture_output=True)
        return read(result)[0]


def evaluate(method: Method, group: Group) -> str:
    """A cell of the table, from `sar-edges evaluate`."""
    if group.is_water and not method.on_water:
        return "–"
    with TemporaryDirectory() as maps, TemporaryDirectory() as labels:
        for number, (amplitude, label) in enumerate(group.scenes):
            np.save(Path(maps, str(number)), method.draw(amplitude).astype(np.float32))
            shutil.copyfile(label, Path(labels, f"{number}.tif"))
        options = "--no-nms --thresholds 1" if method.is_thin else "--nms-radius 3"
        options += f" --tolerance-pixels {group.tolerance} --json --quiet"
        with redirect_stdout(StringIO()) as printed, suppress(SystemExit):
            command_line(["evaluate", maps, "--truth", labels, *options.split()])
    (scores,) = json.loads(printed.getvalue())["methods"].values()
    if group.is_water:
        return f"{scores['outline_found']:.3f} ({scores['ground_marked']:.1%})"
    return f"{scores['ods']:.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--model", default=DEFAULT_MODEL)
    model = parser.parse_args().model
    truth = Path(os.environ.get("SAR_EDGES_DATA", "data"), "truth")
    if not truth.is_dir():
        parser.error(f"{truth} does not exist; set SAR_EDGES_DATA")
    warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
    methods = [
        Method("sar-edges detect", partial(edges, model)),
        Method("sar-edges segment", partial(regions, model)),
        *(Method(f"GR, α = {alpha}", partial(edges, "gr", alpha=alpha)) for alpha in (4, 8)),
    ]
    if shutil.which(TOUZI):
        methods += [
            *(
                Method(
                    f"Orfeo ToolBox, Touzi, radius {radius}", partial(touzi, radius), is_thin=False
                )
                for radius in TOUZI_RADII
            ),
            Method("Orfeo ToolBox, mean shift", mean_shift, on_water=False),
        ]
    columns = list(groups(truth))
    rows = [[method.title, *(evaluate(method, group) for group in columns)] for method in methods]
    print(table(["", *(group.title for group in columns)], rows))


if __name__ == "__main__":
    main()
