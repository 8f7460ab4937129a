"""`sar-edges simulate` beside a plain NumPy and SciPy loop, on the same cores.

    python bench/simulate.py BSDS500 [--photographs 300] [--workers N]

Each photograph becomes 96 images, so all 300 of train and val make 28,800. Both programs are timed
from start to exit and store float16 amplitudes and byte labels in HDF5: 9 GB each, one at a time.
"""

import argparse
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np
from PIL import Image
from scipy import io, ndimage

from sar_edges.datasets import list_samples
from sar_edges.machine import count_cores
from sar_edges.simulation.augmentation import PRESETS, inner_rectangle

PAPER = PRESETS["bsds"]


def plain_loop(line: str, folder: Path) -> None:
    """One photograph's variants, into a file of their own."""
    photograph, truth = line.split("\t")
    grey = np.asarray(Image.open(photograph).convert("L"), np.float32)
    cells = io.loadmat(truth)["groundTruth"][0]
    label = np.uint8(254 * np.mean([cell["Boundaries"].item() for cell in cells], axis=0))
    random = np.random.default_rng(0)
    path = folder / f"{Path(photograph).stem}.h5"
    with h5py.File(path, "w") as file:
        for scale in PAPER.scales:
            scaled = ndimage.zoom(grey, scale, order=1), ndimage.zoom(label, scale, order=0)
            for angle in PAPER.angles:
                shape = inner_rectangle(*scaled[0].shape, angle)
                image = centre(ndimage.rotate(scaled[0], angle, order=1), shape)
                edges = centre(ndimage.rotate(scaled[1], angle, order=0), shape)
                for step in (1, -1):
                    speckled = image[:, ::step] * np.sqrt(random.gamma(1, 1, shape))
                    file[f"amplitude/{scale}_{angle}_{step}"] = speckled.astype(np.float16)
                    file[f"labels/{scale}_{angle}_{step}"] = edges[:, ::step]
    with path.open("r+b") as written:  # as `simulate` does, so that both wait for the disk
        os.fsync(written.fileno())


def centre(pixels: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    top, left = np.subtract(pixels.shape, shape) // 2
    return pixels[top : top + shape[0], left : left + shape[1]]


def timed(scratch: str, *arguments: object) -> tuple[float, float]:
    """The wall and CPU seconds that Python takes with these arguments and a new output folder."""
    with TemporaryDirectory(dir=scratch) as folder:
        before = os.times()
        subprocess.run([sys.executable, *map(str, arguments)], cwd=folder, check=True)
        _, _, user, system, wall = np.subtract(os.times(), before)
    return wall, user + system


def compare(
    bsds: Path, photographs: int, workers: int, folder: Path | None = None
) -> dict[str, tuple[float, float]]:
    """The wall and CPU seconds of both programs."""
    samples = list_samples(bsds.resolve(), "train+val")[:photographs]
    with TemporaryDirectory(dir=folder and folder.resolve()) as scratch:
        listing, recipe = Path(scratch, "pairs.lst"), Path(scratch, "recipe.toml")
        listing.write_text("".join(f"{each.image}\t{each.label}\n" for each in samples))
        recipe.write_text(f"dtype = 'float16'\nsources.bsds.path = '{listing}'")
        ours = ["-m", "sar_edges", "simulate", recipe, "--augment", "bsds", "-o", "set.h5", "-q"]
        plain = [Path(__file__).resolve(), listing, "--plain"]
        return {
            "sar-edges": timed(scratch, *ours, "--workers", workers),
            "plain loop": timed(scratch, *plain, "--workers", workers),
        }


def measure(folder: Path, quick: bool) -> tuple[float, float]:
    """Our wall seconds and the loop's, on the BSDS500 in SAR_EDGES_DATA."""
    bsds = Path(os.environ.get("SAR_EDGES_DATA", "data"), "bsds500")
    (ours, _), (plain, _) = compare(bsds, 4 if quick else 300, count_cores(), folder).values()
    return ours, plain


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", type=Path)
    parser.add_argument("--photographs", type=int, default=300)
    parser.add_argument("--workers", type=int, default=count_cores())
    parser.add_argument("--plain", action="store_true", help="only run the loop, on a list file")
    arguments = parser.parse_args()
    if arguments.plain:
        with ProcessPoolExecutor(arguments.workers) as pool:
            lines = arguments.source.read_text().splitlines()
            list(pool.map(partial(plain_loop, folder=Path.cwd()), lines))
        return
    times = compare(arguments.source, arguments.photographs, arguments.workers)
    for name, (wall, cpu) in times.items():
        print(f"{name}: {wall:.1f} s, {cpu:.1f} s of CPU")
    wall, cpu = np.divide(times["plain loop"], times["sar-edges"])
    print(f"{wall:.1f} times faster, with {cpu:.1f} times less CPU time")


if __name__ == "__main__":
    main()
