"""`sar-edges segment`."""

from typing import Annotated

from sar_edges.cli.jobs import Run, job_command
from sar_edges.cli.options import option

_Merge = option(
    "LEVEL",
    "How readily regions join. The default, 1, suits the model and the scene's speckle; 0.5 gives "
    "more regions and 2 gives fewer.",
)
_MinArea = option("M2", "Join each region of fewer square metres to a neighbour.")
_Below = option(
    "DB",
    "Keep only the regions whose mean is darker than this, and join those that touch. A .png "
    "shows the scene's levels. In a stack the first channel decides.",
)
_Above = option("DB", "The same for the regions that are brighter than this.")


@job_command
def segment(
    merge: Annotated[float | None, _Merge] = None,
    min_area: Annotated[float | None, _MinArea] = None,
    below: Annotated[float | None, _Below] = None,
    above: Annotated[float | None, _Above] = None,
    *,
    run: Run,
) -> None:
    """Divide a scene, or a batch of them, into regions that follow its edges.

    A .gpkg or .geojson holds polygons, a .tif holds their labels, and a .png shows them. With
    several inputs, an existing folder or a trailing slash, OUTPUT is a folder, and the same
    command again does only what is missing.

    \b
    sar-edges segment scene.tif -o regions.png -o regions.gpkg
    sar-edges segment S1A_IW_GRD.zip --below -18 --min-area 10000 -o water.gpkg
    sar-edges segment dates/*.tif --stack -o parcels.gpkg
    """
    from sar_edges.detection.regions.job import RegionJob

    run(RegionJob, merge=merge, min_area=min_area, below=below, above=above)
