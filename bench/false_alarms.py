"""The share of flat speckle marked, over the share asked for: `python -m bench.false_alarms`.

Detection estimates each kind of speckle for itself, as it does for any unannotated scene.
"""

import argparse
from collections.abc import Iterator

import numpy as np
import torch
from scipy import ndimage

import sar_edges
from sar_edges.errors import ModelError
from sar_edges.models.metadata import bundled_names
from sar_edges.simulation.speckle import speckle_intensity
from sar_edges.speckle import SENSORS

RATES = (1e-3, 1e-4)


def flat_intensities(side: int, seed: int = 1) -> Iterator[tuple[str, np.ndarray]]:
    generator = torch.Generator().manual_seed(seed)

    def draw(looks: float, sensor: str) -> np.ndarray:
        return speckle_intensity((side, side), looks, SENSORS[sensor], generator).numpy()

    yield "1 look, white", draw(1, "white")
    yield "1 look, IW1", draw(1, "iw1")
    yield "1 look, IW3", (slc := draw(1, "iw3"))
    yield "1 look, EW1", draw(1, "ew1")
    yield "1 look, IW3, whole numbers of mean 30", np.round(30 * slc)
    yield "4.4 looks, IW GRD", (grd := draw(4.4, "iw-grd"))
    yield "8 looks, stripmap", draw(8, "stripmap")
    yield "30 looks, white", draw(30, "white")
    yield "IW3 after a 5 × 5 mean", ndimage.uniform_filter(slc, 5)
    yield "IW GRD after a 5 × 5 Lee filter", lee_filter(grd, 4.4)
    rows, columns = np.ogrid[:side, :side]
    gaps = (columns + rows // 5) % 96 < 32
    yield "1 look, IW3, within 32 pixels of nodata", np.where(gaps, np.nan, slc)
    calm = columns < side // 2
    yield "A mosaic of 30 and 2 looks", np.where(calm, draw(30, "white"), draw(2, "iw2"))


def lee_filter(intensity: np.ndarray, looks: float) -> np.ndarray:
    mean = ndimage.uniform_filter(intensity, 5)
    variation = ndimage.uniform_filter(intensity**2, 5) / mean**2 - 1
    weight = np.clip(1 - 1 / (looks * np.maximum(variation, 1e-6)), 0, 1)
    return mean + weight * (intensity - mean)


def marked(intensity: np.ndarray, model: str, rate: float | None) -> float:
    """The share of pixels that are edges."""
    return float(
        sar_edges.detect(intensity, model, scale="intensity", false_alarms=rate).edges.mean()
    )


def cell(intensity: np.ndarray, model: str) -> str:
    valid = np.isfinite(intensity).mean()
    try:
        return ", ".join(f"{marked(intensity, model, rate) / valid / rate:.2f}" for rate in RATES)
    except ModelError:
        return "refused"


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m bench.false_alarms", description=__doc__)
    parser.add_argument("models", nargs="*", default=bundled_names())
    parser.add_argument("--side", type=int, default=5000, help="of each image, in pixels")
    parser.add_argument("--seed", type=int, default=2, help="calibration draws from seed 0")
    arguments = parser.parse_args()
    print("| Speckle |", " | ".join(f"`{model}`" for model in arguments.models), "|")
    print("|---" * (1 + len(arguments.models)) + "|")
    for name, image in flat_intensities(arguments.side, arguments.seed):
        cells = (cell(image, model) for model in arguments.models)
        print("|", name, "|", " | ".join(cells), "|", flush=True)
