"""`sar-edges evaluate`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from sar_edges.cli.options import Device, Json, Overwrite, Quiet
from sar_edges.cli.progress import progress_bar
from sar_edges.errors import UsageError

Stacks = Annotated[
    Path | None,
    typer.Option(
        metavar="FOLDER", exists=True, help="Measure repeatability on name_1.npy, name_2.npy..."
    ),
]
Split = Annotated[str, typer.Option(help="test, val, holdout (20 of val, for tuning), train, all.")]
Seeds = Annotated[int, typer.Option(min=1, max=100, help="Draws of the speckle to average.")]


def option(text: str, *names: str, **more: Any) -> Any:
    """An option, with its help first."""
    return typer.Option(*names, help=text, **more)


def evaluate(
    maps: Annotated[
        list[Path] | None, typer.Argument(metavar="MAPS", help="Folders of edge maps.")
    ] = None,
    truth: Annotated[
        Path | None,
        option("Labels, or a data set: folder, list, pack or stored set.", "--truth", "--data"),
    ] = None,
    model: Annotated[
        list[str] | None, option("A model to score; may be repeated.", metavar="NAME|FILE")
    ] = None,
    split: Split = "test",
    nms: Annotated[bool, option("Suppress non-maxima; thin maps need none.")] = True,
    nms_radius: Annotated[
        int | None, option("By default 1 for maps, and a model's own.", min=1)
    ] = None,
    tolerance: Annotated[float, option("Share of the diagonal; 0.011 for NYUDv2.")] = 0.0075,
    tolerance_pixels: Annotated[float | None, option("In place of --tolerance.")] = None,
    thresholds: Annotated[int, option("How many, evenly spaced.")] = 99,
    truth_level: Annotated[float, option("Share of a grey truth's peak that is an edge.")] = 0.1,
    average: Annotated[bool, option("Also score the mean of the MAPS.", "--average")] = False,
    invert: Annotated[bool, option("The MAPS show dark edges on white.", "--invert")] = False,
    sides: Annotated[bool, option("Also score each side output.", "--sides")] = False,
    multi_scale: Annotated[bool, option("Average scales 0.5, 1, 1.5.", "--multi-scale")] = False,
    hha_model: Annotated[
        str | None, option("Average with this model on the HHA images.", metavar="FILE")
    ] = None,
    alpha: Annotated[float | None, option("The scale of --model gr.")] = None,
    speckle: Annotated[
        bool | None, option("Add speckle. By default photographs get it, and rasters do not.")
    ] = None,
    looks: Annotated[float | None, option("Of the speckle; by default 1.")] = None,
    sensor: Annotated[str | None, option("Its spectrum: white (default), iw1, iw-grd...")] = None,
    seeds: Seeds = 1,
    seed: Annotated[int, option("The first draw, and that of --contrast.", min=0, max=2**31)] = 0,
    scale: Annotated[str | None, option("Of SAR rasters: amplitude, intensity or db.")] = None,
    stacks: Stacks = None,
    contrast: Annotated[bool, option("Measure F by contrast, beside GR.", "--contrast")] = False,
    plot: Annotated[Path | None, option("Draw the curves: .png, .svg or .pdf.")] = None,
    device: Device = "auto",
    jobs: Annotated[int | None, option("Threads; by default one per core.", min=1)] = None,
    as_json: Json = False,
    overwrite: Overwrite = False,
    quiet: Quiet = False,
) -> None:
    """Score edge maps or models by the BSDS protocol, and models on SAR scenes.

    \b
    sar-edges evaluate maps/ --truth bsds500/groundTruth/test
    sar-edges evaluate --model gr --model run/ --data bsds500 --seeds 3 --plot curves.png
    sar-edges evaluate --model compact --stacks dates/ --contrast
    """
    from sar_edges.evaluation.benchmark import Protocol
    from sar_edges.evaluation.report import Report

    maps, models = maps or [], list(dict.fromkeys(model or []))
    measures = bool(stacks or contrast)
    for_models = {
        "--sides": sides, "--multi-scale": multi_scale, "--alpha": alpha, "--looks": looks,
        "--sensor": sensor, "--seeds": seeds > 1, "--stacks": stacks, "--contrast": contrast,
    }  # fmt: skip
    for wrong, message in (
        (not maps and not models, "give a folder of MAPS, or --model"),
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
            report.add_maps(maps, truth, split, average=average, invert=invert)
        for detector in detectors:
            if truth:
                draws = range(seed, seed + seeds)
                images = ImageSet(truth, split, draws, looks, sensor, speckle, scale)
                report.add_model(detector, images, sides=sides, depth=depth)
        if measures:
            names = {each.name for each in detectors}
            detectors += [each for each in gr_baselines(device) if each.name not in names]
            report.add_measures(detectors, stacks, seed if contrast else None)
    print(json.dumps(report.to_dict()) if as_json else report.to_text())
    if plot:
        plots.plot_curves(report.methods, plot, overwrite)
