"""The speed and agreement of the BSDS scorer, beside pyEdgeEval.

    python -m venv peer
    peer/bin/pip install pyEdgeEval==0.2.8 opencv-python-headless scipy scikit-image
    python bench/scoring.py MAPS BSDS500/groundTruth/test --peer peer/bin/python

MAPS holds thin maps, such as gPb's. pyEdgeEval takes about a minute an image, so it gets only the
first few; both scorers are timed on those, from arrays in memory, in CPU time on one core.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from sar_edges.evaluation.benchmark import Case, Protocol
from sar_edges.evaluation.maps import MapFolder, map_cases, pair_truth
from sar_edges.evaluation.scores import summarise

PROTOCOL = Protocol(nms_radius=0)
PEER = """
import json, sys, time, numpy as np
from pyEdgeEval.common.binary_label import evaluate_boundaries_threshold_multiple_gts as count
arrays = dict(np.load(sys.argv[1]))
start = time.process_time()
counts = count(**arrays)
print(json.dumps([time.process_time() - start, np.transpose(counts).tolist()]))
"""


def time_ours(case: Case) -> tuple[float, np.ndarray]:
    start = time.process_time()
    counts = PROTOCOL.count(case)["maps"]
    return time.process_time() - start, counts


def time_peer(case: Case, python: str) -> tuple[float, np.ndarray]:
    with TemporaryDirectory() as scratch:
        path = Path(scratch, "case.npz")
        np.savez(path, thresholds=PROTOCOL.levels, pred=case.maps["maps"], gts=case.annotations > 0)
        printed = subprocess.check_output([python, "-c", PEER, path])
    seconds, counts = json.loads(printed.splitlines()[-1])  # its import prints warnings
    return seconds, np.array(counts)


def time_command(maps: Path, truth: Path) -> None:
    """The whole command on every map, start-up and reading included."""
    command = ["evaluate", maps, "--truth", truth, "--no-nms", "--json"]
    before = os.times()
    result = json.loads(subprocess.check_output([sys.executable, "-m", "sar_edges", *command]))
    _, _, user, system, wall = np.subtract(os.times(), before)
    print(
        "{settings[images]} images: ODS {ods:.4f}, OIS {ois:.4f}, AP {ap:.4f}".format(**result),
        f"in {wall:.1f} s, {user + system:.1f} s of CPU",
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("maps", type=Path)
    parser.add_argument("truth", type=Path)
    parser.add_argument("--peer", metavar="PYTHON", help="an interpreter that has pyEdgeEval")
    parser.add_argument("--images", type=int, default=2, help="how many the peer scores")
    arguments = parser.parse_args()

    truth = pair_truth(arguments.maps, arguments.truth, "test")[: arguments.images]
    cases = list(map_cases({"maps": MapFolder(arguments.maps, truth)}, truth))
    time_ours(cases[0])  # compiles, or loads what was compiled
    time_command(arguments.maps, arguments.truth)
    if not arguments.peer:
        return
    runs = {
        "sar-edges": [time_ours(case) for case in cases],
        "pyEdgeEval": [time_peer(case, arguments.peer) for case in cases],
    }
    means = []
    for name, results in runs.items():
        seconds, counts = zip(*results, strict=True)
        means.append(np.mean(seconds))
        ods = summarise(np.array(counts)).ods
        print(f"{name}: {means[-1]:.3f} s an image, ODS {ods:.4f} on {len(cases)} images")
    print(f"{means[1] / means[0]:.0f} times less CPU time")


if __name__ == "__main__":
    main()
