"""`sar-edges pack`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from sar_edges.cli.options import Overwrite, Quiet
from sar_edges.cli.progress import progress_bar
from sar_edges.errors import UsageError


def pack(
    source: Annotated[Path, typer.Argument(metavar="FOLDER", help="A data set or a list file.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="PACK.h5", help="The file to write.")
    ],
    split: Annotated[str, typer.Option(help="The splits to keep, such as train+val.")] = "all",
    modality: Annotated[str, typer.Option(help="rgb, or hha for NYUDv2's depth.")] = "rgb",
    overwrite: Overwrite = False,
    quiet: Quiet = False,
) -> None:
    """Put a data set in one small file, which other commands take in place of its folder."""
    from sar_edges.datasets import list_samples
    from sar_edges.datasets.packs import PACK_SUFFIXES, write_pack

    if output.suffix.lower() not in PACK_SUFFIXES:
        raise UsageError(f"a pack's name ends in .h5, and {output} does not")
    if output.resolve() == source.resolve():
        raise UsageError(f"{output} is the input; choose another output")
    samples = list_samples(source, split, modality)
    with progress_bar("Packing", quiet) as progress:
        write_pack(samples, output, modality, overwrite, progress)
    if not quiet:
        size = output.stat().st_size / 1e6
        print(f"Wrote {len(samples)} images to {output} ({size:.1f} MB)", file=sys.stderr)
