"""`sar-edges simulate`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sar_edges.cli.options import Overwrite, Quiet
from sar_edges.cli.progress import progress_bar
from sar_edges.errors import OutputError, UsageError


def simulate(
    source: Annotated[
        Path,
        Argument(metavar="RECIPE|FOLDER", help="A .toml recipe, or a folder, list file or pack."),
    ],
    output: Annotated[Path, Option("--output", "-o", metavar="SET.h5", help="The set to write.")],
    looks: Annotated[float | None, Option(help="The number of looks.  [default: 1]")] = None,
    sensor: Annotated[
        str | None,
        Option(help="The speckle: white (the default), iw1, iw2, iw3, ew1, stripmap or iw-grd."),
    ] = None,
    seed: Annotated[int | None, Option(help="The seed of the speckle.  [default: 0]")] = None,
    split: Annotated[
        str | None,
        Option(help="The part to use: train, val, test, train+val or all (the default)."),
    ] = None,
    augment: Annotated[
        str | None,
        Option(
            help="How to rotate, flip and scale the images: none (the default), bsds, voc, biped, "
            "nyud, nyud-scales or nyud-multi."
        ),
    ] = None,
    modality: Annotated[str | None, Option(help="rgb (the default), or hha on NYUDv2.")] = None,
    labels: Annotated[
        str | None, Option(metavar="FOLDER", help="The labels, where they are kept apart.")
    ] = None,
    overrides: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Change a key of the recipe. May be repeated."),
    ] = None,
    geotiff: Annotated[
        Path | None, Option(metavar="FOLDER", help="Also write every image as a GeoTIFF.")
    ] = None,
    sheet: Annotated[
        Path | None, Option(metavar="FILE.png", help="Also draw a contact sheet.")
    ] = None,
    workers: Annotated[
        int | None, Option(min=1, max=1024, help="The number of threads.  [default: one per core]")
    ] = None,
    overwrite: Overwrite = False,
    quiet: Quiet = False,
) -> None:
    """Make a speckled data set from labelled photographs or procedural scenes."""
    _check_outputs(output, geotiff, sheet, overwrite)
    from sar_edges.simulation import exporting, making, recipe, sets

    chosen = recipe.open_recipe(
        source,
        {"looks": looks, "sensor": sensor, "seed": seed},
        {"split": split, "augmentation": augment, "modality": modality, "labels": labels},
        overrides or (),
    )
    if geotiff:
        making.check_apart_from_sources(chosen, geotiff)
    with progress_bar("Simulating", quiet) as progress:
        count = making.make_set(
            chosen, output, workers=workers, overwrite=overwrite, progress=progress
        )
    if sheet:
        exporting.write_contact_sheet(sets.read_set(output), sheet, overwrite)
    if geotiff:
        with progress_bar("Exporting", quiet) as progress:
            exporting.export_geotiffs(sets.read_set(output), geotiff, overwrite, progress)
    if not quiet:
        summary = f"{count:,} images, {chosen.looks:g}-look speckle, seed {chosen.seed}"
        print(f"{output}: {summary}, {output.stat().st_size / 1e6:,.1f} MB", file=sys.stderr)


def _check_outputs(output: Path, geotiff: Path | None, sheet: Path | None, overwrite: bool) -> None:
    """Refuse now what would otherwise fail after all the work."""
    from sar_edges.files import check_writable

    for path, suffixes in [(output, (".h5", ".hdf5")), (sheet, (".png",))]:
        if path:
            if path.suffix.lower() not in suffixes:
                raise UsageError(f"{path} must end in {' or '.join(suffixes)}")
            check_writable(path, overwrite=overwrite)
    if geotiff and geotiff.is_file():
        raise OutputError(f"{geotiff} is a file; --geotiff takes a folder")
    if geotiff and not overwrite and any((geotiff / x).exists() for x in ("images", "labels")):
        raise OutputError(f"{geotiff} already holds images; pass --overwrite to replace them")
