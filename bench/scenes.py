"""Detection from file to file, with start-up included."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.inputs import Inputs
from bench.measure import Row, Usage, run, sar_edges
from bench.outputs import write_hills
from sar_edges.machine import count_cores
from sar_edges.models.metadata import DEFAULT_MODEL

TOUZI = "otbcli_EdgeExtraction"
CHIP_SIDE = 256
MANY_THREADS = 16
AVX2_ONLY = (
    "ONEDNN_MAX_CPU_ISA=AVX2",
    "NUMBA_CPU_NAME=haswell",
    "NUMBA_CPU_FEATURES=",
    "NPY_DISABLE_CPU_FEATURES=X86_V4 AVX512_ICL AVX512_SPR",
)
CHIPS_BY_API = """
import pathlib, sys, sar_edges
if __name__ == "__main__":
    sar_edges.detect_batch([sys.argv[1]], sys.argv[2], device="cpu")
"""
CHIPS_IN_A_LOOP = """
import pathlib, sys, sar_edges
for path in pathlib.Path(sys.argv[1]).iterdir():
    sar_edges.detect(path, device="cpu")
"""


class SceneBench:
    """Each public method gives rows of the table. What several of them need is measured once."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs
        self._warmed: set[tuple[str, str]] = set()

    def default(self) -> Iterator[Row]:
        yield self._beside_touzi("Default model, CInt16 swath to thin edges", self._swath)

    def avx2(self) -> Iterator[Row]:
        self._command(AVX2_ONLY, self.inputs.chips(1, 512) / "0.tif")
        usage = self._command(AVX2_ONLY, self.inputs.swath())
        yield self._beside_touzi("The same, with AVX-512 and VNNI hidden", usage)

    def gr(self) -> Iterator[Row]:
        usage = self._detect(self.inputs.swath(), model="gr")
        yield self._beside_touzi("`--model gr`, the same", usage)

    def formats(self) -> Iterator[Row]:
        for work, source, suffix in (
            ("Default model, from a deflated zip", self.inputs.zipped(), ".tif"),
            ("Default model, to `.gpkg`", self.inputs.swath(), ".gpkg"),
        ):
            yield self._beside_swath(work, self._detect(source, suffix))

    def outputs(self) -> Iterator[Row]:
        """A product's sub-swath to each kind of output, beside the same to a plain raster."""
        product = self.inputs.product(1)
        dem = ["--dem", write_hills(product, self.inputs.folder), "--dem-datum", "ellipsoid"]
        plain = self._detect(product)
        for work, suffix, options in (
            ("`.gpkg`", ".gpkg", []),
            ("`.geojson`", ".geojson", []),
            ("`.png`", ".png", []),
            ("`.tif` with `--min-length 200`", ".tif", ["--min-length", 200]),
            ("`.tif` with `--crs utm`", ".tif", ["--crs", "utm"]),
            ("`.gpkg` with `--dem`", ".gpkg", dem),
        ):
            usage = self._detect(product, suffix, *options)
            times = f"{usage.seconds / plain.seconds:.2f}× as long"
            yield Row(f"A sub-swath to {work}", str(usage), f"to `.tif`: {plain}", times)

    def product(self) -> Iterator[Row]:
        usage = self._detect(self.inputs.product(3))
        yield self._beside_swath("A whole three-swath product", usage)

    def channels(self) -> Iterator[Row]:
        """The top third of the swath. A chip's time is taken off, or start-up would flatter."""
        height, width = self.inputs.layout.stored_shape
        options = ["--stack", "--window", 0, 0, width, height // 3]
        first, *others = self.inputs.dates(10)
        one = self._detect(first, ".tif", *options)
        for work, count in (("Two channels, as VV+VH", 2), ("Ten dates", 10)):
            usage = self._detect(first, ".tif", *others[: count - 1], *options)
            times = (usage.seconds - self._chip) / (one.seconds - self._chip)
            yield Row(work, str(usage), f"one channel: {one}", f"{times:.1f}× as long")

    def serial(self) -> Iterator[Row]:
        """With more threads than cores, so that all work that can be shared out is."""
        for name, source in (("TIFF", self.inputs.swath()), ("zip", self.inputs.zipped())):
            for suffix in (".tif", ".gpkg"):
                self._warm(DEFAULT_MODEL, suffix)
                with TemporaryDirectory(dir=self.inputs.folder) as folder:
                    words = [sys.executable, "-m", "bench.serial", "detect", source, "-q"]
                    words += ["-o", Path(folder, f"edges{suffix}"), "--device", "cpu"]
                    printed = subprocess.check_output([*words, "--threads", str(MANY_THREADS)])
                main, pools, total = map(float, printed.split())
                yield Row(
                    f"Work that only one thread can do, {name} to `{suffix}`",
                    f"{main + pools:.2f} CPU-s",
                    f"all {MANY_THREADS} threads: {total:.1f} CPU-s",
                    f"{(main + pools) / total:.1%}",
                )

    def first(self) -> Iterator[Row]:
        chip = self.inputs.chips(1, 512) / "0.tif"
        with TemporaryDirectory(dir=self.inputs.folder) as cache:
            empty = (f"NUMBA_CACHE_DIR={cache}", f"XDG_CACHE_HOME={cache}")
            first, second = (self._command(empty, chip).seconds for _ in range(2))
        beside, more = f"the second: {second:.1f} s", f"{first - second:.1f} s more"
        yield Row("The first run after installing", f"{first:.1f} s", beside, more)

    def calibrate(self) -> Iterator[Row]:
        options = ["--device", "cpu", *["--pixels", 1e4] * self.inputs.quick]
        with TemporaryDirectory(dir=self.inputs.folder) as folder:
            usage = sar_edges("calibrate", DEFAULT_MODEL, "-o", Path(folder, "model"), *options)
        yield Row("`calibrate`, the default model", str(usage))

    def scaling(self) -> Iterator[Row]:
        usage = self._detect(self.inputs.mosaic(10, 1))
        yield self._beside_swath("Ten times the swath's area", usage)

    def cores(self) -> Iterator[Row]:
        yield self._beside_swath("One thread", self._detect(self.inputs.swath(), threads=1))

    def chip(self) -> Iterator[Row]:
        ours = self._chip
        peer = min(run(sys.executable, "-c", "import torch, rasterio") for _ in range(3)).seconds
        beside = f"`import torch, rasterio`: {peer:.2f} s"
        yield Row("A 512² chip, second run", f"{ours:.2f} s", beside, f"{ours / peer:.2f}× as long")

    def chips(self) -> Iterator[Row]:
        count = 100 if self.inputs.quick else 1000
        folder = self.inputs.chips(count, CHIP_SIDE)
        share = self._swath.seconds * count * CHIP_SIDE**2 / self.inputs.pixels
        for way, arguments in (
            (
                "the command line",
                ["-m", "sar_edges", "detect", "-q", "--device", "cpu", folder, "-o"],
            ),
            ("`detect_batch`", ["-c", CHIPS_BY_API, folder]),
            ("a loop over `detect`", ["-c", CHIPS_IN_A_LOOP, folder]),
        ):
            with TemporaryDirectory(dir=self.inputs.folder) as output:
                seconds = run(sys.executable, *arguments, output).seconds
            yield Row(
                f"{count:,} chips of {CHIP_SIDE}² by {way}",
                f"{seconds:.1f} s",
                f"as many pixels of a swath: {share:.1f} s",
                f"{seconds / share:.2f}× as long",
            )

    @cached_property
    def _swath(self) -> Usage:
        return self._detect(self.inputs.swath())

    @cached_property
    def _chip(self) -> float:
        return min(self._detect(self.inputs.chips(1, 512) / "0.tif") for _ in range(3)).seconds

    @cached_property
    def _touzi(self) -> Usage:
        radii = ["-filter.touzi.xradius", 5, "-filter.touzi.yradius", 5]
        source = ["-in", self.inputs.amplitude(), "-filter", "touzi", *radii]
        threads = f"ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS={count_cores()}"
        with TemporaryDirectory(dir=self.inputs.folder) as folder:
            return run("env", threads, TOUZI, *source, "-out", Path(folder, "edges.tif"), "float")

    def _detect(
        self,
        source: Path,
        suffix: str = ".tif",
        *more: object,
        model: str = DEFAULT_MODEL,
        threads: int = 0,
    ) -> Usage:
        self._warm(model, suffix)
        options = ["--model", model, "--device", "cpu", "--threads", threads or count_cores()]
        with TemporaryDirectory(dir=self.inputs.folder) as folder:
            return sar_edges(
                "detect", source, "-o", Path(folder, f"edges{suffix}"), *options, *more
            )

    def _warm(self, model: str, suffix: str) -> None:
        """The first use of a model or a format compiles it, so a chip goes ahead."""
        if (model, suffix) not in self._warmed:
            self._warmed.add((model, suffix))
            self._detect(self.inputs.chips(1, 512) / "0.tif", suffix, model=model)

    def _command(self, variables: tuple[str, ...], source: Path) -> Usage:
        """The default model, with these variables in its environment."""
        command = ["env", *variables, sys.executable, "-m", "sar_edges", "detect", source, "-q"]
        with TemporaryDirectory(dir=self.inputs.folder) as folder:
            return run(*command, "--device", "cpu", "-o", Path(folder, "edges.tif"))

    def _beside_touzi(self, work: str, usage: Usage) -> Row:
        ours = f"{usage}, {self.inputs.pixels / usage.seconds / 1e6:.0f} Mpx/s"
        if not shutil.which(TOUZI):
            return Row(work, ours, "Orfeo ToolBox is not installed")
        times = self._touzi.seconds / usage.seconds
        return Row(work, ours, f"OTB Touzi: {self._touzi}", f"{times:.1f}× as fast")

    def _beside_swath(self, work: str, usage: Usage) -> Row:
        times = usage.seconds / self._swath.seconds
        return Row(
            work, str(usage), f"the swath, TIFF to TIFF: {self._swath}", f"{times:.2f}× as long"
        )
