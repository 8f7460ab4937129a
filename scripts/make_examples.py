"""Simulate the scenes in data/ that the README and the guides use. It needs no torch.

    python -m scripts.make_examples

The ground is drawn here, and not by the simulator that the models were trained on.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import rasterio
from numpy.random import Generator, default_rng
from rasterio.transform import from_origin
from scipy import ndimage
from scipy.spatial import KDTree

from sar_edges.speckle import SENSORS
from tests.safe_products import Layout, write_product, zip_product

LAND_DB, WATER_DB, TOWN_DB = -10.5, -21.0, -3.5
CALIBRATION = "<calibration><calibrationVectorList>{}</calibrationVectorList></calibration>".format(
    "".join(
        f"<calibrationVector><line>{line}</line><pixel>0 800</pixel>"
        "<sigmaNought>500 500</sigmaNought></calibrationVector>"
        for line in (0, 400)
    )
)


class Ground:
    """A piece of country on a grid. Sizes and the positions `x` and `y` are in kilometres."""

    def __init__(self, shape: tuple[int, int], metres: tuple[float, float], seed: int) -> None:
        self.shape, self.pixel, self.random = shape, np.divide(metres, 1000), default_rng(seed)
        self.y, self.x = np.indices(shape) * self.pixel[:, None, None]

    def relief(self, size: float, octaves: int = 4) -> np.ndarray:
        """Smooth noise of unit deviation, with finer detail in each further octave."""
        total = np.zeros(self.shape)
        for octave in range(octaves):
            noise = self.random.standard_normal(self.shape)
            layer = ndimage.gaussian_filter(noise, size / self.pixel / 2**octave)
            total += layer / layer.std() * 0.45**octave
        return (total - total.mean()) / total.std()

    def parcels(self, size: float) -> np.ndarray:
        """A number for each field. Each district has its own direction of ploughing."""
        places = np.stack([self.x, self.y], -1)
        count = round(self.x.max() * self.y.max() / (4 * size) ** 2) + 2
        district = KDTree(self.random.random((count, 2)) * places[-1, -1]).query(places)[1]
        turn = np.exp(1j * self.random.uniform(0, np.pi, count))
        turned = (self.x + 1j * self.y) * turn[district] / size
        row = np.floor(turned.imag / 1.3).astype(int)
        along = turned.real + 0.37 * row
        field = np.floor(along + 0.25 * np.sin(1.7 * along)).astype(int)
        numbers = np.unique((district * 1000 + row) * 1000 + field, return_inverse=True)[1]
        return numbers.reshape(self.shape)

    def crops(self, parcels: np.ndarray, spread: float = 2.2) -> np.ndarray:
        """Each field's departure from the mean of the land, in dB."""
        return self.random.normal(0, spread, parcels.max() + 1).clip(-4.5, 4.5)[parcels]

    def from_river(self, y: float, slope: float) -> np.ndarray:
        """The distance from a river that winds from left to right."""
        course = y + slope * self.x + 0.3 * np.sin(1.9 * self.x) + 0.12 * np.sin(4.3 * self.x + 1)
        return ndimage.distance_transform_edt(abs(self.y - course) > self.pixel[0], self.pixel)

    def build_town(self, decibels: np.ndarray, x: float, y: float, radius: float) -> None:
        inside = np.hypot(self.x - x, self.y - y) < radius * (1 + 0.2 * self.relief(0.1, 2))
        decibels[inside] = (TOWN_DB + 1.2 * self.relief(0.01, 1))[inside]

    def coast(self, field: float, shore: float, spread: float = 2.2) -> np.ndarray:
        """Sigma nought in dB of farmland, a town and a river, with the sea to the right."""
        decibels = LAND_DB + self.crops(self.parcels(field), spread)
        width, height = self.x.max(), self.y.max()
        self.build_town(decibels, 0.3 * width, 0.25 * height, 0.06 * width)
        water = self.x / width + 0.11 * self.relief(0.06 * width, 5) > shore
        water |= self.from_river(0.7 * height, -0.1) < 0.03
        return np.where(water, WATER_DB + 0.5 * self.relief(0.3, 2), decibels)

    def write(self, path: Path, values: np.ndarray, dtype: str, **options: int) -> None:
        height, width = self.shape
        grid = from_origin(500_000, 6_100_000, *(1000 * self.pixel[::-1]))
        profile = {"dtype": dtype, "crs": "EPSG:32631", "transform": grid, "compress": "deflate"}
        with rasterio.open(path, "w", "GTiff", width, height, 1, **profile, **options) as raster:
            raster.write(values, 1)

    def write_decibels(self, path: Path, decibels: np.ndarray) -> None:
        """A geocoded GRD with four looks, stored as 16-bit floats."""
        looks = [abs(speckle(self.random, self.shape, "iw1")) ** 2 for _ in range(4)]
        self.write(path, decibels + 10 * np.log10(np.mean(looks, 0)), "float32", nbits=16)


def speckle(random: Generator, shape: tuple[int, int], sensor: str) -> np.ndarray:
    """Complex speckle of unit power, with a sensor's spectrum."""
    down, across = (
        spectrum.weights(np.fft.fftfreq(size))
        for spectrum, size in zip(SENSORS[sensor], shape, strict=True)
    )
    white = random.standard_normal((*shape, 2)) @ [1, 1j]
    field = np.fft.ifft2(white * np.outer(down, across))
    return field / field.std()


def write_sample(folder: Path) -> None:
    ground = Ground((400, 1000), (8, 5), seed=1)
    amplitude = 130 * 10 ** (ground.coast(field=0.4, shore=0.75, spread=3.2) / 20)
    samples = amplitude * speckle(ground.random, ground.shape, "iw2")
    ground.write(folder / "sample.tif", samples.astype(np.complex64), "complex_int16")


def write_coast(folder: Path) -> None:
    ground = Ground((400, 800), (13.9, 10), seed=2)
    amplitude = 500 * 10 ** (ground.coast(field=0.35, shore=0.55) / 20)
    layout = Layout(grd=True, lines=400, samples=800, lon=3.0, lat=55.0)
    with TemporaryDirectory() as scratch:
        safe = write_product(Path(scratch, "coast.SAFE"), layout, lambda *at: amplitude[at])
        (annotation,) = safe.glob("annotation/*.xml")
        (safe / "annotation/calibration").mkdir()
        (safe / f"annotation/calibration/calibration-{annotation.name}").write_text(CALIBRATION)
        zip_product(safe, folder / "coast.zip")


def write_flood(folder: Path) -> None:
    ground = Ground((400, 600), (10, 10), seed=3)
    decibels = LAND_DB + ground.crops(ground.parcels(0.35))
    ground.build_town(decibels, 4.4, 0.8, 0.4)
    distance = ground.from_river(1.6, 0.15)
    water = (distance < 0.04) | (distance + 0.3 * ground.relief(0.25, 3) < 0.5)
    ground.write_decibels(folder / "flood.tif", np.where(water, WATER_DB, decibels))
    ground.write(folder / "flood-water.tif", water.astype(np.uint8), "uint8")


def write_fields(folder: Path) -> None:
    ground = Ground((240, 360), (10, 10), seed=4)
    parcels = ground.parcels(0.28)
    lasting = LAND_DB + ground.crops(parcels, 0.6)
    (folder / "fields").mkdir(exist_ok=True)
    for month in range(4, 10):
        decibels = lasting + ground.crops(parcels, 1.2)
        ground.write_decibels(folder / f"fields/2024-{month:02}.tif", decibels)


if __name__ == "__main__":
    for write in (write_sample, write_coast, write_flood, write_fields):
        write(Path(*sys.argv[1:2] or ["data"]))
