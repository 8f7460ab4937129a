"""Options that several commands share."""

from typing import Annotated, Any

import typer

Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace outputs that exist.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress or summary.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Device = Annotated[
    str,
    typer.Option(
        metavar="D", help="Where to run: cpu, cuda or cuda:N. auto uses a GPU if it helps."
    ),
]


def option(metavar: str, text: str, *flags: str) -> Any:
    """An option whose help text states its own default."""
    return typer.Option(*flags, metavar=metavar, help=text, show_default=False)
