"""Results as Markdown tables, aligned so that they read well in a terminal too."""

import re
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

Results = Mapping[str, Mapping[str, Any]]  # by method


def table(header: Sequence[str], rows: Sequence[Sequence[str | float]]) -> str:
    """Numbers get three decimals; text is escaped, so it stays text. No rows, no table."""
    if not rows:
        return ""
    cells = [[_cell(value) for value in row] for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)


def describe(settings: Mapping[str, Any]) -> str:
    """Settings as one line."""
    return ", ".join(f"{key.replace('_', ' ')} {value}" for key, value in settings.items())


def scores_table(results: Results) -> str:
    """ODS, OIS and AP of each method that has them."""
    keys = ("ods", "ois", "ap", "ods_threshold")
    rows = [
        [name, *map(each.__getitem__, keys), describe(each["settings"])]
        for name, each in results.items()
        if "ods" in each
    ]
    return table(["Method", "ODS", "OIS", "AP", "ODS threshold", "Settings"], rows)


def outline_table(results: Results) -> str:
    """The share of the masks' outline that each method found."""
    rows = [
        [name, each["outline_found"], each["ground_marked"]]
        for name, each in results.items()
        if "outline_found" in each
    ]
    return table(["Method", "Share of the outline found", "Share of the ground marked"], rows)


def published_table(title: str, results: Results) -> str:
    """A comparison's scores beside the published ones, with each model's size and training."""
    rows = []
    for name, each in results.items():
        published = " / ".join(f"{score:.3f}" for score in each["published"].values())
        size = "{parameters:,} at width {width:g}".format(**each["model"])
        training = "{steps:,} steps in {minutes:.1f} min; {device}, threads {threads}, jobs {jobs}"
        rows.append([
            name, each["ods"], each["ois"], each["ap"], published or "–",
            size if each["model"]["parameters"] else "–",
            training.format(**each["training"]) if each["training"] else "–",
        ])  # fmt: skip
    return table([title, "ODS", "OIS", "AP", "Published", "Parameters", "Training"], rows)


def repeatability_table(results: Results) -> str:
    """A row for each method, a column for each stack."""
    found = {name: each for name, each in results.items() if "repeatability" in each}
    header, rows = [], []
    for name, each in found.items():
        shares, radius = each["repeatability"], each["settings"]["nms_radius"]
        header = ["Repeatability", "NMS radius", *shares["stacks"], "mean"]
        rows.append([name, str(radius), *shares["stacks"].values(), shares["mean"]])
    return table(header, rows)


def contrast_table(results: Results) -> str:
    """A row for each product and method, a column for each contrast."""
    found = {name: each["contrast"] for name, each in results.items() if "contrast" in each}
    header, rows = [], []
    for product in next(iter(found.values()), ()):
        for name, each in found.items():
            header = ["F at 3 pixels", "Method", *each[product], "mean"]
            rows.append([product, name, *each[product].values(), fmean(each[product].values())])
    return table(header, rows)


def paragraphs(*parts: str) -> str:
    """Join the parts that are not empty."""
    return "\n\n".join(filter(None, parts))


def _cell(value: str | float) -> str:
    if isinstance(value, str):
        return re.sub(r"([\\|*`<]|\](?=\())", r"\\\1", re.sub(r"[\x00-\x1f\x7f]", " ", value))
    return f"{value:.3f}"
