"""`segment` on a swath, beside Orfeo ToolBox's mean shift."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.inputs import Inputs
from bench.measure import Row, Usage, run, sar_edges
from sar_edges.machine import count_cores

MEAN_SHIFT = "otbcli_Segmentation"


def segment(folder: Path, quick: bool) -> Iterator[Row]:
    inputs = Inputs(folder.resolve(), quick)
    peer = _mean_shift_rate(inputs) if shutil.which(MEAN_SHIFT) else None
    for suffix in (".tif", ".gpkg"):
        _segment(inputs, inputs.chips(1, 512) / "0.tif", suffix)  # compiles the kernels
        usage = _segment(inputs, inputs.swath(), suffix)
        rate = inputs.pixels / usage.seconds / 1e6
        work, ours = f"`segment`, CInt16 swath to `{suffix}`", f"{usage}, {rate:.0f} Mpx/s"
        if peer is None:
            yield Row(work, ours, "Orfeo ToolBox is not installed")
        else:
            beside = f"OTB mean shift on a crop: {peer:.2f} Mpx/s"
            yield Row(work, ours, beside, f"{rate / peer:.0f}× as fast")


def _segment(inputs: Inputs, source: Path, suffix: str) -> Usage:
    with TemporaryDirectory(dir=inputs.folder) as folder:
        output = Path(folder, f"regions{suffix}")
        return sar_edges("segment", source, "-o", output, "--device", "cpu")


def _mean_shift_rate(inputs: Inputs) -> float:
    """Mpx/s to a raster of labels, with its default settings. A whole swath would take minutes."""
    shape = (512, 512) if inputs.quick else (2048, 4096)
    threads = f"ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS={count_cores()}"
    with TemporaryDirectory(dir=inputs.folder) as folder:
        source = ["-in", inputs.amplitude_crop(shape), "-filter", "meanshift"]
        output = ["-mode", "raster", "-mode.raster.out", Path(folder, "labels.tif"), "uint32"]
        return shape[0] * shape[1] / run("env", threads, MEAN_SHIFT, *source, *output).seconds / 1e6
