"""`sar-edges info`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sar_edges.cli.options import Json
from sar_edges.cli.reading import with_reading_options

if TYPE_CHECKING:
    from sar_edges.scenes import ReadOptions


@with_reading_options
def info(
    source: Annotated[str, typer.Argument(metavar="INPUT", help="A raster, array or product.")],
    as_json: Json = False,
    *,
    reading: "ReadOptions",
) -> None:
    """Show what was found in a file, and how it will be read."""
    import json

    from sar_edges.scenes.opening import describe_source

    found = describe_source(source, reading)
    print(json.dumps(found, indent=2) if as_json else "\n".join(_lines(found)))


def _lines(found: dict[str, Any]) -> Iterator[str]:
    for key, value in found.items():
        if value in (None, [], ()):
            continue
        several = isinstance(value, list) and isinstance(value[0], dict)
        for index, item in enumerate(value if several else [value]):
            yield f"{'' if index else key.replace('_', ' '):<14} {_text(item)}"


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key.replace('_', ' ')} {_text(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return " ".join(map(_text, value))
    return f"{value:.9g}" if isinstance(value, float) else str(value)
