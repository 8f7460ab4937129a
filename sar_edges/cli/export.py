"""`sar-edges export`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from sar_edges.cli.options import Overwrite, Quiet


def export(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A bundled model's name, or a weights file.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The .onnx file to write.")],
    alpha: Annotated[float | None, typer.Option(help="How widely the model gr averages.")] = None,
    overwrite: Overwrite = False,
    quiet: Quiet = False,
) -> None:
    """Write a model and its front end as ONNX, checked against torch in OpenVINO."""
    from sar_edges.models.export import export_model

    export_model(model, output, alpha=alpha, overwrite=overwrite)
    if not quiet:
        print(f"Wrote {output}; in OpenVINO it agrees with torch.", file=sys.stderr)
