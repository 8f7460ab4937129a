"""SNAP's BEAM-DIMAP products: a .dim file, and a .data folder with an ENVI image for each band."""

from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from sar_edges.errors import InputError
from sar_edges.scenes.channels import scene_of_bands
from sar_edges.scenes.dimap import BAND_INFO, label
from sar_edges.scenes.earth import LONLAT
from sar_edges.scenes.geolocation import Geolocation, Grid, from_grid
from sar_edges.scenes.options import ReadOptions
from sar_edges.scenes.rasters import Raster, raster_geolocation
from sar_edges.scenes.safe_xml import number, parse_xml, reporting_damage
from sar_edges.scenes.scene import Scene, full_window

_MAX_TIE_POINTS = 2**20


def open_snap(path: str, options: ReadOptions, resources: ExitStack) -> Scene:
    """The scene of a .dim file, its .data folder, or one image of it (with its i or q partner)."""
    given = Path(path).absolute()
    one_band = given.suffix.lower() == ".img"
    folder = given.parent if one_band else given.with_suffix(".data")
    header, root = folder.with_suffix(".dim"), Element("none")
    if header.is_file():
        with header.open("rb") as file:
            root = parse_xml(str(header), file)
    infos = {info.findtext("BAND_NAME"): info for info in root.iterfind(BAND_INFO)}
    images = _with_partner(given) if one_band else sorted(folder.glob("*.img"))
    order = {name: index for index, name in enumerate(infos)}
    images.sort(key=lambda image: order.get(image.stem, len(order)))
    if not images:
        raise InputError(f"{path} has no bands: there is no .img file in {folder}")
    rasters = [Raster(str(image), resources) for image in images]
    if len({raster.dataset.shape for raster in rasters}) > 1:
        raise InputError(f"the bands of {path} differ in size; give one .img file in {folder}")
    bands = [raster.bands()[0] for raster in rasters]
    with reporting_damage(str(header)):
        for image, band in zip(images, bands, strict=True):
            band.name = image.stem
            label(band, infos.get(image.stem, Element("none")))
        located = raster_geolocation(rasters[0].dataset) or _tie_points(root, folder, resources)
    scene = scene_of_bands(path, "SNAP product", bands, options)
    scene.geolocation = located
    scene.files = tuple(name for raster in rasters for name in raster.files())
    scene.files += (str(header),) if header.is_file() else ()
    scene.start_time, scene.end_time = _time(root, "START"), _time(root, "STOP")
    return scene


def _with_partner(image: Path) -> list[Path]:
    pair = [image.with_name(part + image.name[1:]) for part in "iq"]
    return pair if image in pair and all(each.is_file() for each in pair) else [image]


def _tie_points(root: Element, folder: Path, resources: ExitStack) -> Geolocation | None:
    infos = root.iterfind("Tie_Point_Grids/Tie_Point_Grid_Info")
    info = next((i for i in infos if i.findtext("TIE_POINT_GRID_NAME") == "latitude"), None)
    paths = [folder / "tie_point_grids" / f"{name}.img" for name in ("longitude", "latitude")]
    if info is None or not all(path.is_file() for path in paths):
        return None
    bands = [Raster(str(path), resources).bands()[0] for path in paths]
    if any(np.prod(band.shape) > _MAX_TIE_POINTS for band in bands):
        raise ValueError(f"it has more than {_MAX_TIE_POINTS:,} tie points")
    lon, lat = (band.read(full_window(band.shape)) for band in bands)
    rows = number(info, "OFFSET_Y") + number(info, "STEP_Y") * np.arange(lat.shape[0])
    cols = number(info, "OFFSET_X") + number(info, "STEP_X") * np.arange(lat.shape[1])
    return from_grid(LONLAT, Grid(rows, cols, np.dstack([lon, lat, np.zeros_like(lat)])))


def _time(root: Element, which: str) -> datetime | None:
    text = root.findtext(f"Production/PRODUCT_SCENE_RASTER_{which}_TIME") or ""
    try:
        return datetime.strptime(text, "%d-%b-%Y %H:%M:%S.%f").replace(tzinfo=UTC)
    except ValueError:
        return None
