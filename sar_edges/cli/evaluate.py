"""`sar-edges evaluate`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from sar_edges.cli.options import Json


def evaluate(
    model: Annotated[list[str], typer.Option(metavar="NAME|FILE")],
    stacks: Path | None = None,
    contrast: bool = False,
    nms_radius: int | None = None,
    as_json: Json = False,
) -> None:
    """Score edge maps or models."""
    from sar_edges.evaluation import measures, tables
    from sar_edges.evaluation.contrast import ContrastTest
    from sar_edges.evaluation.detectors import Detector, gr_baselines
    from sar_edges.evaluation.repeatability import read_stacks

    detectors = [Detector.load(name, radius=nms_radius) for name in model] + gr_baselines()
    results: dict[str, Any] = {each.name: {} for each in detectors}
    dates = read_stacks(stacks) if stacks else None
    test = ContrastTest.make() if contrast else None
    for each in detectors:
        if dates:
            results[each.name]["repeatability"] = measures.measure_repeatability(each, dates)
        if test:
            results[each.name]["contrast"] = measures.measure_contrast(each, test)
    if as_json:
        print(json.dumps(results))
        return
    if dates:
        print(tables.repeatability_table(results), end="\n\n")
    if test:
        print(tables.contrast_table(results))
