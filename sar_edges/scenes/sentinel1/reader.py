"""A Sentinel-1 product as a scene."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from rasterio.env import ensure_env

from sar_edges.errors import InputError, UsageError
from sar_edges.scenes.borders import grd_limits, without_dark_border
from sar_edges.scenes.channels import choose_polarisations
from sar_edges.scenes.options import ReadOptions
from sar_edges.scenes.scene import Channel, Scene, check_size
from sar_edges.scenes.sentinel1 import locating
from sar_edges.scenes.sentinel1.annotation import Annotation, parse_annotation
from sar_edges.scenes.sentinel1.calibration import unit_amplitude
from sar_edges.scenes.sentinel1.measurement import open_measurement
from sar_edges.scenes.sentinel1.mosaic import Mosaic, Swath, grid_shape, lay_out, overlaps
from sar_edges.scenes.sentinel1.product import Image, Product, find_product
from sar_edges.scenes.sentinel1.seams import MergedSeams
from sar_edges.scenes.terrain import HeightRaster
from sar_edges.speckle import Speckle
from sar_edges.window import Window


@ensure_env
def open_sentinel1(path: str, options: ReadOptions, resources: ExitStack) -> Scene | None:
    """The scene of a product, or of one measurement in it; None if the path is neither."""
    product = find_product(path, resources)
    if product is None:
        return None
    if options.bidx not in (None, 1) or options.optical:
        raise UsageError(f"{path} is a Sentinel-1 product: use a SAR model, and --pol for --bidx")
    pols, images = _choose_images(path, product, options)
    annotations = {name: _annotation(product, each[0]) for name, each in images.items()}
    annotations = _with_bursts(path, annotations, options.burst)
    swaths = lay_out(list(annotations.values()), options.burst)
    first, shape = swaths[0].annotation, grid_shape(swaths)
    check_size(path, shape)
    readers: list[Channel] = []
    units: list[Channel] = []
    streams = len(pols) * len(annotations)
    for index, pol in enumerate(pols):
        chosen = [images[name][index] for name in annotations]
        stored = [
            open_measurement(product, image.tiff, annotation, options, streams, resources)
            for image, annotation in zip(chosen, annotations.values(), strict=True)
        ]
        tables = [unit_amplitude(product, each.calibration) for each in chosen if each.calibration]
        if first.is_complex:
            readers.append(mosaic := Mosaic(swaths, [each.read_into for each in stored]))
            units += [mosaic.of(tables)] * (len(tables) == len(chosen))
        else:
            limits = grd_limits(product.processor_version(), co_polarised=pol[0] == pol[1])
            seams = MergedSeams(stored[0], shape, list(first.merges.values())[1:])
            readers.append(seams.levelled(without_dark_border(stored[0], shape, limits)))
            units += [seams.levelled(Mosaic(swaths, [table])) for table in tables]
    scene = Scene(
        path,
        shape,
        readers,
        _summary(first, list(annotations), pols, options),
        spacing=(first.pixel_spacing[0], sum(map(_ground_spacing, swaths)) / len(swaths)),
        speckle_zones=_zones(list(annotations), swaths),
        is_complex=first.is_complex,
        is_complex_int16=first.is_complex,
        unit_amplitudes=units if len(units) == len(readers) else (),
        files=_files(product, [image for name in annotations for image in images[name]]),
        start_time=min(each.start for each in annotations.values()),
        end_time=max(each.end for each in annotations.values()),
        details=_details(product, annotations, pols),
    )
    if options.swath and not first.is_complex:
        scene.window = _merged_window(path, first, options.swath)
    _locate(scene, swaths, options)
    return scene


def _listing(images: Sequence[Image]) -> str:
    return ", ".join(f"{image.swath} {image.pol}" for image in images)


def _choose_images(
    path: str, product: Product, options: ReadOptions
) -> tuple[list[str], dict[str, list[Image]]]:
    """The polarisations, and for each sub-swath that has them all its image in each."""
    found = {(image.swath, image.pol): image for image in product.images}
    if len(found) < len(product.images):
        raise InputError(f"{path} has several images of a sub-swath; give one measurement TIFF")
    merged = all(swath in ("IW", "EW") for swath, _ in found)  # a GRD; --swath picks columns
    names = sorted(options.swath if options.swath and not merged else {key[0] for key in found})
    has = f"it has {_listing(product.images)}"
    for name in names:
        if not any(swath == name for swath, _ in found):
            raise InputError(f"{path} has no sub-swath {name}; {has}")
    pols = list(options.pol) or choose_polarisations(path, [p for s, p in found if s in names], ())
    whole = [name for name in names if all((name, pol) in found for pol in pols)]
    if not whole or (options.swath and whole != names):
        where = " in " + ", ".join(sorted(set(names) - set(whole))) if whole else ""
        raise InputError(f"{path} has no {'+'.join(pols)} polarisation{where}; {has}")
    images = {name: [found[name, pol] for pol in pols] for name in whole}
    for image in (image for each in images.values() for image in each):
        if not product.size(image.tiff):
            fault = f"{image.tiff} is empty"
        elif image.xml is None:
            fault = f"the annotation of {image.tiff} is missing"
        else:
            continue
        usable = [each for each in product.images if each.xml and product.size(each.tiff)]
        others = f"it has usable {_listing(usable)}" if usable else "no image in it is usable"
        raise InputError(f"in {path}, {fault}; download it again ({others})")
    return pols, images


def _annotation(product: Product, image: Image) -> Annotation:
    assert image.xml is not None
    return parse_annotation(product.path(image.xml), product.xml(image.xml))


def _with_bursts(
    path: str, annotations: dict[str, Annotation], bursts: Sequence[int]
) -> dict[str, Annotation]:
    """The sub-swaths that have any of the chosen bursts."""
    if not bursts:
        return annotations
    counts = {name: len(each.bursts) for name, each in annotations.items()}
    if bursts[-1] > max(counts.values()):
        has = ", ".join(f"{name} has {count}" for name, count in counts.items())
        raise InputError(f"{path} has no burst {bursts[-1]}; {has}, counted from 1")
    return {name: each for name, each in annotations.items() if counts[name] >= bursts[0]}


def _merged_window(path: str, annotation: Annotation, names: Sequence[str]) -> Window:
    """The columns of a GRD that some sub-swaths fill."""
    merges = annotation.merges
    if not merges:  # stripmap, whose one swath has been matched already
        return Window(0, 0, *annotation.shape[::-1])
    if missing := [name for name in names if name not in merges]:
        raise InputError(f"{path} has no sub-swath {missing[0]}; it has {', '.join(merges)}")
    first = min(int(merges[name][:, 1].min()) for name in names)
    last = max(int(merges[name][:, 2].max()) for name in names)
    return Window(first, 0, max(last + 1 - first, 1), annotation.shape[0])


def _ground_spacing(swath: Swath) -> float:
    annotation = swath.annotation
    sine = annotation.incidence_sine(annotation.shape[1] / 2) if annotation.is_complex else 1
    return annotation.pixel_spacing[1] / sine


def _zones(names: list[str], swaths: list[Swath]) -> tuple[tuple[int, Speckle], ...]:
    first = swaths[0].annotation
    if first.merges and not first.is_complex:
        spans = {name: bounds[:, 1:].mean(axis=0) for name, bounds in first.merges.items()}
        cuts = [int(span[0]) for span in spans.values()][1:]
        zones = [first.speckle(name, span.mean()) for name, span in spans.items()]
    else:
        cuts = [sum(overlap) // 2 for overlap in overlaps(swaths)]
        zones = [
            swath.annotation.speckle(name, swath.extent.width / 2)
            for name, swath in zip(names, swaths, strict=True)
        ]
    known = tuple((col, zone) for col, zone in zip([0, *cuts], zones, strict=True) if zone)
    return known if len(known) == len(zones) else ()


def _locate(scene: Scene, swaths: list[Swath], options: ReadOptions) -> None:
    if not options.dem:
        scene.geolocation = locating.by_grid(swaths)
        return
    dem = HeightRaster(options.dem)
    geoid = HeightRaster(options.geoid) if options.geoid else None
    scene.geolocation = locating.by_range_doppler(swaths, dem, geoid)
    scene.files += dem.files + (geoid.files if geoid else ())
    scene.details["dem"] = {"file": dem.path, "datum": geoid.path if geoid else "ellipsoid"}
    scene.summary += ", located on the DEM"


def _files(product: Product, images: list[Image]) -> tuple[str, ...]:
    if product.archive:
        return (product.root,)
    members = [product.manifest, *(each for image in images for each in (image.tiff, image.xml))]
    return tuple(product.path(member) for member in members if member)


def _summary(first: Annotation, names: list[str], pols: list[str], options: ReadOptions) -> str:
    phrases = [first.title, "+".join(pols)]
    if first.is_complex or options.swath:
        phrases.insert(1, " ".join(names if first.is_complex else options.swath))
    if options.burst:
        phrases.append("burst " + "–".join(map(str, sorted({options.burst[0], options.burst[-1]}))))
    phrases += ["debursted"] * bool(first.bursts)
    return ", ".join([*phrases, "complex" if first.is_complex else "amplitude"])


def _details(
    product: Product, annotations: dict[str, Annotation], pols: list[str]
) -> dict[str, Any]:
    first = next(iter(annotations.values()))
    return {
        "format": "Sentinel-1 SAFE",
        "product": first.title,
        "pass": first.direction,
        "scale": "complex" if first.is_complex else "amplitude",
        "pol": pols,
        "polarisations": sorted({image.pol for image in product.images}),
        "swaths": list(first.merges) or sorted({image.swath for image in product.images}),
        "bursts": {name: len(each.bursts) for name, each in annotations.items()},
        "images": [{"swath": image.swath, "pol": image.pol} for image in product.images],
    }
