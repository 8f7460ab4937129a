"""Time each job beside its peer, and print a Markdown table. Run it from the repository's root."""

import argparse
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.gpu import gpu
from bench.inputs import Inputs
from bench.measure import Row, print_table
from bench.networks import BSDS, msmsfnet, train
from bench.outputs import cog
from bench.regions import segment
from bench.results import result
from bench.scenes import SceneBench
from bench.simulate import measure


def simulate(folder: Path, quick: bool) -> Iterator[Row]:
    if not BSDS.is_dir():
        yield Row("`simulate`", "not run: SAR_EDGES_DATA has no bsds500")
        return
    ours, plain = measure(folder, quick)
    beside = f"a NumPy and SciPy loop: {plain:.1f} s"
    yield Row("`simulate`", f"{ours:.1f} s", beside, f"{plain / ours:.1f}× as fast")


MAIN_ROWS = [
    "default", "avx2", "gr", "formats", "product", "channels", "serial", "segment", "first", "chip",
    "calibrate", "simulate",
]  # fmt: skip
MORE_SCENE_ROWS = ["outputs", "scaling", "cores", "chips"]
OTHER_ROWS = {
    function.__name__: function
    for function in (cog, segment, result, msmsfnet, simulate, train, gpu)
}


def main(words: list[str] | None = None) -> None:
    names = list(dict.fromkeys([*MAIN_ROWS, *MORE_SCENE_ROWS, *OTHER_ROWS]))
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    parser.add_argument(
        "rows",
        nargs="*",
        metavar="ROW",
        help=f"of {', '.join(names)}; by default those up to simulate",
    )
    parser.add_argument("--all", action="store_true", help="every row")
    parser.add_argument(
        "--quick", action="store_true", help="small inputs, where start-up dominates"
    )
    parser.add_argument("--folder", type=Path, help="keep the inputs (4 GB) here between runs")
    arguments = parser.parse_args(words)
    if unknown := set(arguments.rows) - set(names):
        parser.error(f"no row {unknown.pop()}; choose from {', '.join(names)}")
    with TemporaryDirectory() as scratch:
        folder = (arguments.folder or Path(scratch)) / ("quick" if arguments.quick else "full")
        folder.mkdir(parents=True, exist_ok=True)
        scenes = SceneBench(Inputs(folder.resolve(), arguments.quick))
        print_table(
            chain.from_iterable(
                OTHER_ROWS[name](folder, arguments.quick)
                if name in OTHER_ROWS
                else getattr(scenes, name)()
                for name in arguments.rows or (names if arguments.all else MAIN_ROWS)
            )
        )


if __name__ == "__main__":
    main()
