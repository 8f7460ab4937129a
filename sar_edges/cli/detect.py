"""`sar-edges detect`."""

from typing import Annotated

from sar_edges.cli.jobs import Run, job_command
from sar_edges.cli.options import option

_FalseAlarms = option(
    "RATE",
    "Let speckle mark this share of flat ground, such as 1e-3. By default under 1e-4 is marked "
    "and faint edges are left out as well, so even a small RATE may draw more than the default.",
)
_Threshold = option("T", "Mark edges from this strength up, between 0 and 1.")
_MinLength = option("METRES", "Leave out shorter lines, in every kind of output.")
_MinContrast = option("DB", "Leave out lines whose two sides differ by fewer dB.")


@job_command
def detect(
    false_alarms: Annotated[float | None, _FalseAlarms] = None,
    threshold: Annotated[float | None, _Threshold] = None,
    min_length: Annotated[float | None, _MinLength] = None,
    min_contrast: Annotated[float | None, _MinContrast] = None,
    *,
    run: Run,
) -> None:
    """Find the edges in a scene, or in a batch of them.

    The output's extension picks its kind. With several inputs, an existing folder or a trailing
    slash, OUTPUT is a folder, and the same command again does only what is missing.

    \b
    sar-edges detect scene.tif -o edges.png
    sar-edges detect S1A_IW_SLC.zip --swath IW2 -o edges.gpkg -o edges.tif
    sar-edges detect scenes/*.zip -o edges/
    """
    from sar_edges.detection.job import JobOptions

    run(
        JobOptions,
        false_alarms=false_alarms,
        threshold=threshold,
        min_length=min_length,
        min_contrast=min_contrast,
    )
