"""The pixels that the benchmarks use. Imports no GDAL."""

import numpy as np
import torch

from sar_edges.simulation.canvas import Canvas
from sar_edges.simulation.ground import draw_ground
from sar_edges.simulation.speckle import add_complex_speckle
from sar_edges.speckle import SENSORS

SIDE = 512


def complex_rows(width: int) -> np.ndarray:
    """`SIDE` rows of fields, towns and water in Sentinel-1's speckle, as whole numbers.

    Ground without edges would flatter thinning and tracing. The speckle never repeats along a
    row, since that would flatter a zip.
    """
    generator = torch.Generator().manual_seed(0)
    ground = draw_ground(Canvas(8, SIDE, generator, squeeze=(3, 4)))
    intensity = torch.cat(list(10 ** (ground.decibels / 10) + ground.points), 1)
    amplitude = 100 * intensity.sqrt()[:, torch.arange(width) % intensity.shape[1]]
    pixels = add_complex_speckle(amplitude, SENSORS["iw2"], generator)
    return torch.view_as_complex(torch.view_as_real(pixels).round().clamp(-32e3, 32e3)).numpy()
