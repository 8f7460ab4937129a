"""`sar-edges calibrate`."""

from pathlib import Path
from typing import Annotated

import typer

from sar_edges.cli.options import Device, Overwrite, Quiet
from sar_edges.cli.progress import progress_bar


def calibrate(
    model: Annotated[str, typer.Argument(help="A weights file or a bundled model.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The new weights file.")],
    pixels: Annotated[
        float, typer.Option(min=1e3, max=1e8, help="Pixels to simulate per kind of speckle.")
    ] = 4e6,
    floor: Annotated[
        float | None, typer.Option(min=0, max=0.99, help="The least threshold used by default.")
    ] = None,
    borders: Annotated[
        bool,
        typer.Option(
            "--borders", help="Keep the thresholds, and measure only their rise beside nodata."
        ),
    ] = False,
    device: Device = "auto",
    overwrite: Overwrite = False,
    quiet: Quiet = False,
) -> None:
    """Tabulate a model's false-alarm thresholds again. Training does this by itself."""
    from sar_edges.training.calibration import calibrate_file

    with progress_bar("Calibrating", quiet) as progress:
        calibrate_file(
            model,
            output,
            pixels=pixels,
            floor=floor,
            borders=borders,
            device=device,
            overwrite=overwrite,
            progress=progress,
        )
