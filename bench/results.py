"""What a notebook does with a `Result`, beside the detection that made it."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import sar_edges
from bench.inputs import Inputs
from bench.measure import Row

KINDS = ("tif", "gpkg", "png")


def result(folder: Path, quick: bool) -> Iterator[Row]:
    def steps(scene: Path, output: Path) -> Iterator[tuple[str, float]]:
        start = time.perf_counter()
        found = sar_edges.detect(scene, device="cpu")
        yield "detect", time.perf_counter() - start
        calls = {f"save(.{kind})": partial(found.save, output / f"e.{kind}") for kind in KINDS}
        calls |= {"lines()": found.lines, "with_threshold()": partial(found.with_threshold, 0.3)}
        for name, call in calls.items():
            start = time.perf_counter()
            call()
            yield name, time.perf_counter() - start

    inputs = Inputs(folder.resolve(), quick)
    for scene in (inputs.chips(1, 512) / "0.tif", inputs.swath()):  # the chip compiles the kernels
        with TemporaryDirectory(dir=folder) as output:
            seconds = dict(steps(scene, Path(output)))
    whole = seconds.pop("detect")
    for name, taken in seconds.items():
        beside = f"`sar_edges.detect`: {whole:.1f} s"
        yield Row(
            f"A swath's `Result.{name}`", f"{taken:.1f} s", beside, f"{taken / whole:.2f}× as long"
        )
