"""Precision–recall curves, and pictures side by side."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.figure import Figure

from sar_edges.errors import UsageError
from sar_edges.evaluation.tables import Results
from sar_edges.files import atomic_output, check_writable

SUFFIXES = (".png", ".svg", ".pdf")
_STYLE: Any = {"text.parse_math": False}  # names are users' text
_PANEL_INCHES = 4
_NAME_LENGTH = 36


def check_plot(path: Path, overwrite: bool) -> None:
    """Refuse a plot's name before the work that it would show is done."""
    if path.suffix.lower() not in SUFFIXES:
        raise UsageError(f"a plot's name ends in {', '.join(SUFFIXES)}; {path} does not")
    check_writable(path, overwrite=overwrite)


@rc_context(_STYLE)
def plot_curves(results: Results, path: Path, overwrite: bool = False) -> None:
    """Each method's curve, best first and with a dot at its ODS, over lines of equal F."""
    figure = Figure(figsize=(6, 6), layout="constrained")
    axes = figure.subplots()
    for f in np.arange(1, 10) / 10:
        recall = np.linspace(f / (2 - f), 1, 200)
        axes.plot(recall, f * recall / (2 * recall - f), color="#b5d6b5", linewidth=0.7)
        axes.annotate(f" F={f:g}", (1, f / (2 - f)), color="#4d804d", fontsize=7, va="center")
    scored = [(name, scores) for name, scores in results.items() if "ods" in scores]
    ranked = sorted(scored, key=lambda item: -item[1]["ods"])
    for rank, (name, scores) in enumerate(ranked):
        curve = np.array([scores["recall"], scores["precision"]])
        colour = colormaps["tab10"](rank % 10)
        axes.plot(
            *curve[:, curve[0] >= 0.01],  # below that, precision rests on a handful of pixels
            color=colour,
            linestyle=("-", "--", ":")[rank // 10 % 3],
            label=f"[F={scores['ods']:.3f}] {_shortened(name)}",
        )
        axes.plot(scores["ods_recall"], scores["ods_precision"], "o", color=colour, markersize=4)
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="Recall", ylabel="Precision", aspect="equal")
    axes.legend(loc="lower left", fontsize=8)
    _save(figure, path, 150, overwrite)


@rc_context(_STYLE)
def plot_panels(panels: Mapping[str, np.ndarray], path: Path, overwrite: bool = False) -> None:
    """Titled images in 0..1 of one size, on a grid, each pixel shown."""
    height, width = next(iter(panels.values())).shape
    columns = min(len(panels), math.ceil(math.sqrt(1.3 * len(panels) * height / width)))
    rows = math.ceil(len(panels) / columns)
    inches = _PANEL_INCHES / max(height, width)
    size = (columns * (width * inches + 0.2), rows * (height * inches + 0.45))
    figure = Figure(figsize=size, layout="constrained")
    for index, (title, image) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(
            rows, columns, index, title=_shortened(title), xticks=[], yticks=[]
        )
        axes.imshow(image, cmap="gray", vmin=0, vmax=1)
    _save(figure, path, max(100, round(1 / inches)), overwrite)


def _shortened(name: str) -> str:
    """Long names are paths, which differ at their end."""
    return name if len(name) <= _NAME_LENGTH else f"…{name[-_NAME_LENGTH:]}"


def _save(figure: Figure, path: Path, dpi: int, overwrite: bool) -> None:
    with atomic_output(path, overwrite=overwrite) as partial:
        figure.savefig(partial, dpi=dpi)
