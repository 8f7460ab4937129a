"""Results as Markdown tables, aligned so that they read well in a terminal too."""

import re
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

Results = Mapping[str, Mapping[str, Any]]  # by method


def table(header: Sequence[str], rows: Sequence[Sequence[str | float]]) -> str:
    """Numbers get three decimals; text is escaped, so that it stays text."""
    cells = [[_cell(value) for value in row] for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)


def repeatability_table(results: Results) -> str:
    """A row for each method, a column for each stack."""
    found = {name: result["repeatability"] for name, result in results.items()}
    stacks = list(next(iter(found.values()))["stacks"])
    rows = [[name, *each["stacks"].values(), each["mean"]] for name, each in found.items()]
    return table(["Repeatability", *stacks, "mean"], rows)


def contrast_table(results: Results) -> str:
    """A row for each product and method, a column for each contrast."""
    found = {name: result["contrast"] for name, result in results.items()}
    products = next(iter(found.values()))
    rows = [
        [product, name, *each[product].values(), fmean(each[product].values())]
        for product in products
        for name, each in found.items()
    ]
    return table(["F at 3 pixels", "Method", *next(iter(products.values())), "mean"], rows)


def _cell(value: str | float) -> str:
    if isinstance(value, str):
        return re.sub(r"([\\|*`<\[])", r"\\\1", re.sub(r"[\x00-\x1f\x7f]", " ", value))
    return f"{value:.3f}"
