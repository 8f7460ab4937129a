"""A stored set as files that other programs open: GeoTIFFs, and a contact sheet."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from sar_edges.files import atomic_output
from sar_edges.simulation.sets import StoredImage

SHEET_IMAGES, SHEET_COLUMNS, CELL = 12, 3, 256


def export_geotiffs(
    images: Sequence[StoredImage],
    folder: Path,
    overwrite: bool = False,
    progress: Callable[[float, float], None] = lambda done, total: None,
) -> None:
    """Write images/<split>/<name>.tif and labels/<split>/<name>.tif, or .mat for several maps."""
    uses = Counter(image.name.casefold() for image in images)
    for done, image in enumerate(images, 1):
        stem = Path(image.name).name + (f"_{image.index}" * (uses[image.name.casefold()] > 1))
        split, annotations = Path(image.split).name, image.read_annotations()
        suffix = ".mat" if len(annotations) > 1 else ".tif"
        with atomic_output(folder / "images" / split / f"{stem}.tif", overwrite=overwrite) as path:
            _write_geotiff(path, image.read_amplitude(), unit="amplitude")
        with atomic_output(
            folder / "labels" / split / (stem + suffix), overwrite=overwrite
        ) as path:
            if len(annotations) > 1:
                _write_boundaries(path, annotations)
            else:
                _write_geotiff(path, annotations[0], nodata=-1, compress="deflate")
        progress(done, len(images))


def _write_geotiff(path: Path, pixels: np.ndarray, unit: str = "", **options: object) -> None:
    import rasterio  # here, so that simulating needs no GDAL

    height, width = pixels.shape
    upright = rasterio.Affine(1, 0, 0, 0, -1, height)  # in pixels: the scene lies nowhere
    with rasterio.open(
        path, "w", "GTiff", width, height, 1, dtype="float32", transform=upright, **options
    ) as raster:
        raster.write(pixels, 1)
        raster.units = [unit]


def _write_boundaries(path: Path, annotations: np.ndarray) -> None:
    from scipy.io import savemat

    cells = np.array([{"Boundaries": np.uint8(each > 0)} for each in annotations])
    savemat(path, {"groundTruth": cells}, do_compression=True)


def write_contact_sheet(images: Sequence[StoredImage], path: Path, overwrite: bool = False) -> None:
    """Draw a dozen images from all over the set, each beside its label."""
    # Steps of the golden ratio, since even steps would meet the same augmentation every time.
    spread = (int(step * 0.618034 % 1 * len(images)) for step in range(4 * SHEET_IMAGES))
    shown = sorted(list(dict.fromkeys(spread))[:SHEET_IMAGES])
    rows = -(-len(shown) // SHEET_COLUMNS)
    sheet = Image.new("L", (2 * CELL * SHEET_COLUMNS, CELL * rows), 200)
    for place, image in enumerate(images[index] for index in shown):
        amplitude = image.read_amplitude()
        white = np.percentile(amplitude, 99) or 1
        left, top = place % SHEET_COLUMNS * 2 * CELL, place // SHEET_COLUMNS * CELL
        for column, panel in enumerate([amplitude / white, 1 - image.read_annotations().mean(0)]):
            picture = Image.fromarray((255 * panel.clip(0, 1)).astype(np.uint8))
            picture = ImageOps.contain(picture, (CELL - 4, CELL - 18))
            sheet.paste(picture, (left + column * CELL + 2, top + 16))
        ImageDraw.Draw(sheet).text((left + 2, top + 2), f"{image.index}: {image.name}", fill=0)
    with atomic_output(path, overwrite=overwrite) as partial:
        sheet.save(partial, "PNG")
