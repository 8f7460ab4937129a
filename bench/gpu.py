"""Detection on a GPU, from an array in host memory. Needs no GDAL: `python -m bench.gpu`."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

import sar_edges
from bench.ground import SIDE, complex_rows
from bench.measure import Row, best_of, print_table
from bench.networks import full_size_msmsfnet, run_eagerly
from sar_edges.detection.pipeline import detect_strips
from sar_edges.detection.settings import Settings
from sar_edges.scenes import ReadOptions, open_scene


def gpu(folder: Path, quick: bool, device: str = "cuda") -> Iterator[Row]:
    if device == "cuda" and not torch.cuda.is_available():
        return
    name = torch.cuda.get_device_name() if device == "cuda" else device
    height, width = (SIDE, 300) if quick else (26 * SIDE, 21_600)
    image = np.tile(np.abs(complex_rows(width)), (height // SIDE, 1))

    def stream() -> None:
        with open_scene(image, ReadOptions(scale="amplitude")) as scene:
            deque(detect_strips(scene, Settings(device=device)), maxlen=0)

    for result, function in (
        ("strips of edges", stream),
        (
            "a `Result` with strength",
            lambda: sar_edges.detect(image, scale="amplitude", device=device),
        ),
    ):
        rate = image.size / best_of(2, function) / 1e6
        yield Row(f"Default model on {name}, array to {result}", f"{rate:.0f} Mpx/s")
    side = 48 if quick else 1024
    yield _msmsfnet(folder, np.ascontiguousarray(image[:side, :side]), device, name)


def _msmsfnet(folder: Path, image: np.ndarray, device: str, name: str) -> Row:
    model, path = full_size_msmsfnet(folder)
    model.to(device)
    with torch.inference_mode(), torch.autocast(device):
        eager = best_of(3, lambda: run_eagerly(model, image, device))
    options = {"scale": "amplitude", "threshold": 0.9, "device": device}
    ours = best_of(3, lambda: sar_edges.detect(image, path, **options))
    return Row(
        f"Full-size GR-msmsfnet on {name}, {len(image)}²",
        f"{ours * 1000:.0f} ms",
        f"its layers in eager autocast: {eager * 1000:.0f} ms",
        f"{eager / ours:.2f}× as fast",
    )


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        print_table(gpu(Path(scratch), quick=False))
