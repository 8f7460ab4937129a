"""The options that say what to read, shared by `detect` and `info`."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

_Corners = tuple[float, float, float, float]
_OPTIONS: dict[str, tuple[Any, str, str]] = {
    "scale": (str, "amplitude|intensity|db", "What the values are, if the file does not say."),
    "bidx": (int, "N", "The band to read, counted from 1."),
    "nodata": (str, "VALUE|nan|null", "The input's nodata value, in place of the file's own."),
    "window": (
        tuple[int, int, int, int],
        "COL ROW WIDTH HEIGHT",
        "Read only this rectangle of pixels.",
    ),
    "bounds": (_Corners, "WEST SOUTH EAST NORTH", "Read only this box of longitude and latitude."),
    "swath": (list[str], "NAME", "The sub-swaths to read, such as IW1,IW2; for NISAR, A or B."),
    "burst": (list[str], "N[-M]", "The bursts to read, counted from 1."),
    "pol": (list[str], "POL", "The polarisation to read, or VV+VH to combine two."),
    "looks": (tuple[int, int], "AZ RG", "Average intensity over this many rows and columns."),
    "stack": (bool, "", "Make one map of co-registered dates, given as inputs or as bands."),
    "dem": (str, "FILE", "Place Sentinel-1 pixels on the terrain of this elevation model."),
    "geoid": (str, "FILE", "A raster of the geoid, if the DEM's heights are above sea level."),
    "dem_datum": (str, "ellipsoid", "Say that the DEM's heights are above the ellipsoid."),
}


def _parameter(name: str) -> inspect.Parameter:
    kind, metavar, text = _OPTIONS[name]
    flags = [f"--{name.replace('_', '-')}", *["-b"] * (name == "bidx")]
    option = typer.Option(*flags, metavar=metavar or None, help=text, show_default=False)
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=False if kind is bool else None,
        annotation=Annotated[kind if kind is bool else kind | None, option],
    )


def with_reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the reading options; it gets them as a `ReadOptions` named `reading`."""

    @wraps(command)
    def run(**arguments: Any) -> None:
        from sar_edges.scenes import ReadOptions

        reading = ReadOptions(**{name: arguments.pop(name) for name in _OPTIONS})
        command(**arguments, reading=reading)

    own = [
        each for each in inspect.signature(command).parameters.values() if each.name != "reading"
    ]
    parameters = [*own, *map(_parameter, _OPTIONS)]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run
