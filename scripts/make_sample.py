"""Write data/sample.tif: simulated ground as a single-look complex image with IW2's speckle."""

import sys

import rasterio
import torch
from rasterio.transform import from_origin

from sar_edges.simulation.canvas import Canvas
from sar_edges.simulation.ground import Style, draw_ground
from sar_edges.simulation.speckle import add_complex_speckle
from sar_edges.speckle import SENSORS

ROWS, COLUMNS = 400, 1000
ROW_METRES, COLUMN_METRES = 8.0, 5.0


def write_sample(path: str = "data/sample.tif", seed: int = 13) -> None:
    generator = torch.Generator().manual_seed(seed)
    squeeze = ROW_METRES / COLUMN_METRES
    canvas = Canvas(1, COLUMNS, generator, (squeeze, squeeze))
    ground = draw_ground(canvas, Style(field_size=(70, 90), clutter=1.5))
    amplitude = (10 ** (ground.decibels / 10) + ground.points)[0].sqrt()
    top = (COLUMNS - ROWS) // 2
    image = add_complex_speckle(40 * amplitude[top : top + ROWS], SENSORS["iw2"], generator)
    profile = {
        "height": ROWS,
        "width": COLUMNS,
        "count": 1,
        "dtype": "complex_int16",
        "crs": "EPSG:32631",
        "transform": from_origin(500_000, 6_100_000, COLUMN_METRES, ROW_METRES),
        "compress": "deflate",
    }
    with rasterio.open(path, "w", **profile) as raster:
        raster.write(image.numpy(), 1)


if __name__ == "__main__":
    write_sample(*sys.argv[1:2])
