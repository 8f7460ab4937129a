"""Inference by a full-size network, and the feeding of training. Imports no GDAL."""

import json
import os
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

import sar_edges
from bench.ground import complex_rows
from bench.measure import Row, best_of, run
from sar_edges.machine import count_cores, has_bfloat16
from sar_edges.models.model import EdgeModel, build_model
from sar_edges.models.spec import ModelSpec
from sar_edges.models.weights import save_model

BSDS = Path(os.environ.get("SAR_EDGES_DATA", "data"), "bsds500").resolve()
RECIPE = """
model = {{architecture = "compact", front_end = "ratio"}}
data = {data}
schedule.minutes = {minutes}
validation.times = 0
run.calibration_pixels = 0
"""


def full_size_msmsfnet(folder: Path) -> tuple[EdgeModel, Path]:
    """GR-msmsfnet in plain layers, and its file. Its weights are random: speed is the same."""
    torch.manual_seed(0)
    model, path = build_model(ModelSpec("msmsfnet")).eval(), folder / "gr-msmsfnet.safetensors"
    save_model(model, path, overwrite=True)
    return model, path


def run_eagerly(model: EdgeModel, image: np.ndarray, device: str = "cpu") -> torch.Tensor:
    """The model's layers one after another, in torch's default memory layout."""
    amplitude = torch.from_numpy(image)[None, None].to(device)
    features = model.features(amplitude, torch.ones_like(amplitude)).contiguous()
    return model.network(features)[-1].sigmoid().cpu()


def msmsfnet(folder: Path, quick: bool) -> Iterator[Row]:
    model, path = full_size_msmsfnet(folder)
    side = 128 if quick else 480
    image = np.abs(complex_rows(side)[:side])
    torch.set_num_threads(count_cores())
    with torch.inference_mode():
        eager = best_of(1, lambda: run_eagerly(model, image))
    options = {"scale": "amplitude", "threshold": 0.9, "device": "cpu"}
    for name, precision in {
        "fp32": "float32",
        **({"bf16": "auto"} if has_bfloat16() else {}),
    }.items():
        ours = best_of(1, lambda p=precision: sar_edges.detect(image, path, precision=p, **options))
        yield Row(
            f"Full-size GR-msmsfnet on {side}², {name}",
            f"{ours:.2f} s",
            f"its layers in eager fp32: {eager:.2f} s",
            f"{eager / ours:.2f}× as fast",
        )


def train(folder: Path, quick: bool) -> Iterator[Row]:
    sources = {"procedural scenes": '{kind = "scenes"}'}
    if BSDS.is_dir():
        sources["BSDS500 with fresh speckle"] = f"{{sources = {json.dumps(str(BSDS))}}}"
    for name, data in sources.items():
        with TemporaryDirectory(dir=folder) as scratch:
            recipe, output = Path(scratch, "recipe.toml"), Path(scratch, "run")
            recipe.write_text(RECIPE.format(data=data, minutes=0.05 if quick else 0.3))
            run(
                sys.executable,
                "-m",
                "sar_edges",
                "train",
                recipe,
                "-o",
                output,
                "-q",
                "--device",
                "cpu",
            )
            lines = (output / "metrics.jsonl").read_text().splitlines()
        share = statistics.median(json.loads(line)["data_share"] for line in lines)
        yield Row(f"`train` on {name}: share of a step spent getting data", f"{share:.1%}")
