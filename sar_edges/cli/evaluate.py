"""`sar-edges evaluate`."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from sar_edges.cli.options import Device, Json, Overwrite, Quiet
from sar_edges.cli.progress import progress_bar
from sar_edges.errors import UsageError

Stacks = Annotated[
    Path | None,
    typer.Option(
        metavar="FOLDER",
        exists=True,
        help="Measure how far edges repeat over dates named name_1.npy, name_2.npy and so on.",
    ),
]
Split = Annotated[
    str, typer.Option(help="The part of a data set: test, val, holdout, train or all.")
]
Seeds = Annotated[int, typer.Option(min=1, max=100, help="Draws of the speckle to average.")]


def option(text: str, *names: str, **more: Any) -> Any:
    """An option, with its help first."""
    return typer.Option(*names, help=text, **more)


def evaluate(
    maps: Annotated[
        list[Path] | None, typer.Argument(metavar="MAPS", help="Edge maps, or folders of them.")
    ] = None,
    truth: Annotated[
        Path | None,
        option(
            "A label file, a folder of labels, or a data set of images and labels.",
            "--truth",
            "--data",
        ),
    ] = None,
    labels: Annotated[
        Path | None, option("The labels of --data, if they lie apart: a folder, or one file.")
    ] = None,
    model: Annotated[
        list[str] | None, option("A model to score; may be repeated.", metavar="NAME|FILE")
    ] = None,
    truth_kind: Annotated[
        Literal["edges", "classes"] | None,
        option("What a label raster shows. By default its look decides."),
    ] = None,
    truth_ignore: Annotated[
        float | None, option("A label raster's value for unlabelled ground.", metavar="VALUE")
    ] = None,
    truth_outside: Annotated[
        Literal["ignore", "background"],
        option("Whether the ground away from polygons and lines is ignored, or has no edge."),
    ] = "ignore",
    truth_layer: Annotated[str, option("The layer of a vector file that has several.")] = "",
    truth_level: Annotated[
        float, option("A grey label is an edge from this share of its brightest value up.")
    ] = 0.1,
    split: Split = "test",
    nms: Annotated[bool, option("Suppress non-maxima. Use --no-nms for thin maps.")] = True,
    nms_radius: Annotated[
        int | None, option("How far suppression looks; by default 1, or a model's own.", min=1)
    ] = None,
    tolerance: Annotated[
        float, option("How far a match may lie, as a share of the image's diagonal.")
    ] = 0.0075,
    tolerance_pixels: Annotated[float | None, option("The same distance, in pixels.")] = None,
    thresholds: Annotated[int, option("How many evenly spaced thresholds to try.")] = 99,
    average: Annotated[bool, option("Also score the mean of the MAPS.", "--average")] = False,
    invert: Annotated[bool, option("The MAPS show dark edges on white.", "--invert")] = False,
    sides: Annotated[bool, option("Also score each side output of a model.", "--sides")] = False,
    multi_scale: Annotated[
        bool, option("Average a model's maps at scales 0.5, 1 and 1.5.", "--multi-scale")
    ] = False,
    hha_model: Annotated[
        str | None, option("Average with this model on the HHA images.", metavar="FILE")
    ] = None,
    alpha: Annotated[float | None, option("The scale of --model gr.")] = None,
    speckle: Annotated[
        bool | None, option("Add speckle. By default photographs get it, and rasters do not.")
    ] = None,
    looks: Annotated[float | None, option("The looks of the added speckle; by default 1.")] = None,
    sensor: Annotated[
        str | None, option("Whose speckle to add: white (the default), iw1, iw-grd and others.")
    ] = None,
    seeds: Seeds = 1,
    seed: Annotated[
        int, option("The seed of the first speckle, and of --contrast.", min=0, max=2**31)
    ] = 0,
    scale: Annotated[
        str | None, option("What SAR rasters hold: amplitude, intensity or db.")
    ] = None,
    stacks: Stacks = None,
    contrast: Annotated[
        bool, option("Score on simulated steps of 1 to 6 dB, beside GR.", "--contrast")
    ] = False,
    plot: Annotated[Path | None, option("Draw the curves into a .png, .svg or .pdf file.")] = None,
    device: Device = "auto",
    jobs: Annotated[int | None, option("Threads; by default one per core.", min=1)] = None,
    as_json: Json = False,
    overwrite: Overwrite = False,
    quiet: Quiet = False,
) -> None:
    """Score edge maps or models against labels: drawn edges, masks, polygons or lines.

    \b
    sar-edges evaluate edges.tif --truth parcels.gpkg --no-nms --tolerance-pixels 3
    sar-edges evaluate --model compact --data scene.tif --labels water.tif
    sar-edges evaluate --model gr --model run/ --data bsds500 --seeds 3 --plot curves.png
    """
    from sar_edges.datasets import LabelReading
    from sar_edges.evaluation.benchmark import Protocol
    from sar_edges.evaluation.report import Report

    maps, models = maps or [], list(dict.fromkeys(model or []))
    measures = bool(stacks or contrast)
    for_models = {
        "--sides": sides, "--multi-scale": multi_scale, "--alpha": alpha, "--looks": looks,
        "--sensor": sensor, "--seeds": seeds > 1, "--stacks": stacks, "--contrast": contrast,
    }  # fmt: skip
    for wrong, message in (
        (not maps and not models, "give edge MAPS, or --model"),
        (not truth and (maps or plot or not measures), "give the labels with --truth or --data"),
        *((given and not models, f"{name} needs a --model") for name, given in for_models.items()),
        (hha_model and len(models) != 1, "--hha-model goes with one --model, for the RGB images"),
        (average and len(set(maps)) < 2, "--average takes two or more folders of MAPS"),
        (nms_radius and not nms, "give --no-nms or --nms-radius, not both"),
    ):
        if wrong:
            raise UsageError(message)
    radius = nms_radius if nms else 0
    protocol = Protocol(
        tolerance, tolerance_pixels, nms_radius or int(nms), thresholds, truth_level
    )
    reading = LabelReading(truth_kind, truth_ignore, truth_outside, truth_layer)
    if plot:
        from sar_edges.evaluation import plots

        plots.check_plot(plot, overwrite)

    with progress_bar("Scoring", quiet) as progress:
        report = Report(protocol, jobs, progress)
        detectors, depth = [], None
        if models:
            from sar_edges.evaluation.detectors import Detector, gr_baselines, load_detectors
            from sar_edges.evaluation.images import ImageSet
            from sar_edges.models.multiscale import PAPER_SCALES

            scales = PAPER_SCALES if multi_scale else (1,)
            report.settings["scales"] = list(scales)
            detectors = load_detectors(models, alpha, radius, device, scales)
            depth = Detector.load(hha_model, None, radius, device, scales) if hha_model else None
        if maps and truth:
            report.add_maps(
                maps, truth, split, average=average, invert=invert, labels=labels, reading=reading
            )
        for detector in detectors:
            if truth:
                draws = range(seed, seed + seeds)
                images = ImageSet(
                    truth,
                    split,
                    draws,
                    looks,
                    sensor,
                    speckle,
                    scale,
                    labels=labels,
                    reading=reading,
                )
                report.add_model(detector, images, sides=sides, depth=depth)
        if measures:
            names = {each.name for each in detectors}
            detectors += [each for each in gr_baselines(device) if each.name not in names]
            report.add_measures(detectors, stacks, seed if contrast else None)
    print(json.dumps(report.to_dict()) if as_json else report.to_text())
    if plot:
        plots.plot_curves(report.methods, plot, overwrite)
