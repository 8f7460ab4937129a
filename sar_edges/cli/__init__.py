"""The command line: it parses, calls the library and reports."""

import sys
from importlib import import_module
from typing import Annotated

import typer

import sar_edges
from sar_edges.errors import SarEdgesError, UsageError
from sar_edges.extras import explaining_extras, requirements
from sar_edges.machine import share_freed_memory

COMMANDS = {
    "detect": "Find edges, as lines, a raster or a picture.",
    "segment": "Find regions, such as water or fields, as polygons.",
    "info": "Show what a file holds, and how it will be read.",
    "models": "List the models.",
    "simulate": "Make a training set with simulated speckle.",
    "train": "Train or fine-tune a model.",
    "evaluate": "Score edge maps or models against labels.",
    "export": "Write a model as ONNX.",
    "calibrate": "Measure a model's false-alarm thresholds.",
    "compare": "Train the papers' networks and compare them.",
    "pack": "Put a data set into one file.",
}

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for name, summary in COMMANDS.items():
    app.command(name, short_help=summary)(getattr(import_module(f"sar_edges.cli.{name}"), name))


def _print_version(wanted: bool) -> None:
    if wanted:
        print(sar_edges.__version__)
        raise typer.Exit


def _print_versions(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import distributions

        print(f"sar-edges {sar_edges.__version__}\npython {sys.version.split()[0]}")
        needed = requirements()
        for package in [name for extra in needed if extra != "dev" for name in needed[extra]]:
            for installed in distributions(name=package):
                print(package, installed.version)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
    show_versions: Annotated[
        bool,
        typer.Option(
            "--show-versions", callback=_print_versions, help="List the dependencies' versions."
        ),
    ] = False,
) -> None:
    """Find edges and regions in radar (SAR) images."""


def main(arguments: list[str] | None = None) -> None:
    """Run a command, and turn the errors that users can cause into one line."""
    share_freed_memory()
    try:
        with explaining_extras():
            app(arguments, prog_name="sar-edges")
    except (SarEdgesError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
