"""OPERA, NISAR and ICEYE products in HDF5."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import h5py
import numpy as np

from sar_edges.errors import InputError
from sar_edges.scenes.arrays import array_bands
from sar_edges.scenes.bands import Band
from sar_edges.scenes.channels import scene_of_bands
from sar_edges.scenes.chunks import DECODING_THREADS, Box, Chunks
from sar_edges.scenes.geolocation import Geolocation, Grid, from_centres, from_grid
from sar_edges.scenes.options import POLARISATIONS, ReadOptions
from sar_edges.scenes.paths import is_remote
from sar_edges.scenes.scene import MAX_ROWS, Scene, parse_time
from sar_edges.scenes.vsi import file_size, open_bytes
from sar_edges.window import Window

_CHUNK_CACHE = 96 * 2**20  # for each image, so that overlapping strips do not inflate it twice
_DEFLATE, _SHUFFLE = h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE
_MAX_METADATA = 8 * MAX_ROWS  # values in a dataset that is read whole
_NISAR_GROUPS = ("RSLC/swaths", "SLC/swaths", "GSLC/grids", "GCOV/grids")
_IMAGE = re.compile(rf"({'|'.join(POLARISATIONS)})\1?")  # HH, or GCOV's HHHH


@contextmanager
def reporting_hdf5_damage(path: str) -> Iterator[None]:
    """Turn what h5py raises on a broken file into one clear error."""
    try:
        yield
    except (OSError, KeyError, RuntimeError, IndexError, TypeError) as error:
        raise InputError(f"{path} is truncated or damaged; fetch it again ({error})") from error


def open_file(path: str, resources: ExitStack) -> h5py.File:
    """Open an HDF5 file until `resources` closes."""
    if is_remote(path) and file_size(path) is None:
        raise InputError(f"{path} does not exist or cannot be reached")
    source = resources.enter_context(open_bytes(path)) if is_remote(path) else path
    with reporting_hdf5_damage(path):
        file = h5py.File(source, "r", rdcc_nbytes=_CHUNK_CACHE, rdcc_nslots=10007, rdcc_w0=0)
    return resources.enter_context(file)


def dataset_bands(path: str, dataset: h5py.Dataset) -> list[Band]:
    """The bands of an image dataset."""

    def guarded(band: Band) -> Band:
        def read(window: Window) -> np.ndarray:
            with reporting_hdf5_damage(path):
                if chunks is None:
                    return band.read(window)
                return chunks.read((window.row, window.col), window.shape, band.dtype)

        return replace(band, read=read, block_rows=max((dataset.chunks or (1,))[:-1] or (1,)))

    bands, chunks = array_bands(path, lambda: dataset), _deflated_chunks(dataset)
    return [guarded(band) for band in bands]


def _deflated_chunks(dataset: h5py.Dataset) -> Chunks | None:
    """A way round HDF5's own inflating, which is slower than ISA-L's and uses one thread."""
    from isal import isal_zlib

    settings, size = dataset.id.get_create_plist(), dataset.dtype.itemsize
    filters = [settings.get_filter(index)[0] for index in range(settings.get_nfilters())]
    plain = dataset.ndim == 2 and dataset.id.get_type().get_size() == size
    if not plain or filters not in ([_DEFLATE], [_SHUFFLE, _DEFLATE]):
        return None
    shape, dtype = dataset.chunks, dataset.dtype
    length = shape[0] * shape[1] * size

    def decode(start: Box, count: Box) -> np.ndarray:
        corner = int(start[0]), int(start[1])
        stored = dataset.id.get_chunk_info_by_coord(corner)
        if stored.byte_offset is None or stored.filter_mask:  # never written, or not compressed
            return dataset[Window(corner[1], corner[0], count[1], count[0]).slices]
        try:
            content = isal_zlib.decompressobj().decompress(
                dataset.id.read_direct_chunk(corner)[1], length + 1
            )
            planes = np.frombuffer(content, np.uint8).reshape(
                size if _SHUFFLE in filters else 1, -1
            )
            return np.stack(list(planes), axis=-1).reshape(-1).view(dtype).reshape(shape)
        except Exception as error:  # ISA-L's, or NumPy's at a wrong length
            raise OSError(f"a chunk of {dataset.name} does not inflate: {error}") from error

    return Chunks(decode, dataset.shape, shape, DECODING_THREADS.get())


def open_product(path: str, options: ReadOptions, resources: ExitStack) -> Scene | None:
    """The scene of a product; None if the file is something else."""
    file = open_file(path, resources)
    with reporting_hdf5_damage(path):
        nisar = (f"science/{band}SAR/{group}" for band in "LS" for group in _NISAR_GROUPS)
        if found := next((name for name in nisar if name in file), None):
            return _open_nisar(path, file[found], options)
        if "data" in file and "identification" in file and _images(file["data"]):
            kind = f"OPERA {_text(file, 'identification/product_type') or 'product'}"
            scene = _open_group(path, kind, file["data"], options)
            scene.start_time, scene.end_time = (
                parse_time(
                    _text(file, f"identification/zero_doppler_{which}_time")
                    or _text(file, f"identification/zeroDoppler{which.title()}Time")
                )
                for which in ("start", "end")
            )
            return scene
        if "RTC" in _text(file, "identification/productType") + _text(
            file, "identification/product_type"
        ):
            raise InputError(
                f"{path} holds only the metadata of an OPERA RTC product; give the GeoTIFF of a "
                "polarisation, whose name ends in _VV.tif or the like"
            )
        if "s_i" in file and "s_q" in file:
            return _open_iceye(path, file, options)
    return None


def _open_iceye(path: str, file: h5py.File, options: ReadOptions) -> Scene:
    [real], [imaginary] = (dataset_bands(path, file[name]) for name in ("s_i", "s_q"))
    if real.shape != imaginary.shape:
        raise OSError("its s_i and s_q differ in size")
    pol = _text(file, "polarization")
    real.name, imaginary.name = f"i {pol}", f"q {pol}"
    scene = scene_of_bands(path, "ICEYE SLC", [real, imaginary], options)
    scene.start_time, scene.end_time = (
        parse_time(_text(file, f"zerodoppler_{which}_utc")) for which in ("start", "end")
    )
    if "RPC" in file:
        from rasterio.rpc import RPC

        from sar_edges.scenes.rasters import from_rpcs

        terms = {name.lower(): _values(file["RPC"], name).tolist() for name in file["RPC"]}
        height = float(_values(file, "avg_scene_height")) if "avg_scene_height" in file else None
        scene.geolocation = from_rpcs(RPC(**terms), scene.shape, height)
    return scene


def _images(group: h5py.Group) -> list[str]:
    """What is really there: a product's own list of polarisations may be wrong."""
    names = filter(_IMAGE.fullmatch, group) if isinstance(group, h5py.Group) else ()
    return [name for name in names if getattr(group[name], "ndim", 0) == 2]


def _open_group(
    path: str, kind: str, group: h5py.Group, options: ReadOptions, masked: bool = False
) -> Scene:
    bands = []
    for name in _images(group):
        [band] = dataset_bands(path, group[name])
        band.name, band.convention = name, ("intensity", kind)
        band.mask = _nisar_mask(path, group, band.shape) if masked else None
        bands.append(band)
    scene = scene_of_bands(path, kind, bands, options)
    scene.details["polarisations"] = [band.name[:2] for band in bands]
    for x, y in (("x_coordinates", "y_coordinates"), ("xCoordinates", "yCoordinates")):
        if x in group and y in group and "projection" in group:
            code = group["projection"].attrs.get("epsg_code", _values(group, "projection"))
            crs = f"EPSG:{int(np.ravel(code)[0])}"
            scene.geolocation = from_centres(crs, _values(group, x), _values(group, y))
    return scene


def _open_nisar(path: str, images: h5py.Group, options: ReadOptions) -> Scene:
    present = [name for name in "AB" if _images(images.get(f"frequency{name}"))]
    wanted = options.swath or present[:1]
    if len(wanted) != 1 or wanted[0] not in present:
        raise InputError(
            f"{path} has the frequencies {', '.join(present) or '(none)'}; "
            "--swath chooses one of them"
        )
    group, product = images[f"frequency{wanted[0]}"], images.parent
    kind = f"NISAR {product.name.rpartition('/')[2]} frequency {wanted[0]}"
    scene = _open_group(path, kind, group, options, masked=True)
    scene.details["swaths"] = present
    spacings = ("sceneCenterAlongTrackSpacing", "sceneCenterGroundRangeSpacing")
    if all(name in group for name in spacings):
        down, across = (float(_values(group, name).flat[0]) for name in spacings)
        scene.spacing = (down, across) if 0 < down * across < np.inf else None
    if "slantRange" in group and "metadata/geolocationGrid/coordinateX" in product:
        scene.geolocation = _nisar_grid(product, group)
    scene.start_time, scene.end_time = (
        parse_time(_text(product.parent, f"identification/zeroDoppler{which}Time"))
        for which in ("Start", "End")
    )
    return scene


def _nisar_mask(
    path: str, group: h5py.Group, shape: tuple[int, int]
) -> Callable[[Window], np.ndarray] | None:
    if getattr(group.get("mask"), "shape", None) == shape:
        [layer] = dataset_bands(path, group["mask"])
        return lambda window: ~np.isin(layer.read(window), (0, 255))  # partly focused; outside
    tables = [_values(group, name) for name in group if name.startswith("validSamplesSubSwath")]
    # Each line's first sample and one past its last. An empty table was never filled in.
    tables = [t for t in tables if t.shape == (shape[0], 2) and (t[:, 1] > t[:, 0]).any()]

    def mask(window: Window) -> np.ndarray:
        valid = np.zeros(window.shape, bool)
        for table in tables:
            spans = (table[window.slices[0]].astype(int) - window.col).clip(0).tolist()
            for line, (first, stop) in zip(valid, spans, strict=True):
                line[first:stop] = True
        return valid

    return mask if tables else None


def _nisar_grid(product: h5py.Group, group: h5py.Group) -> Geolocation | None:
    """The geolocation cube, cut at the terrain height that the processor assumed."""
    cube = product["metadata/geolocationGrid"]
    axes = []
    for name, holder in (("zeroDopplerTime", group.parent), ("slantRange", group)):
        samples, knots = _values(holder, name), _values(cube, name)
        if len(samples) < 2 or len(np.unique(knots)) < 2:
            return None
        axes.append((knots - samples[0]) / (samples[-1] - samples[0]) * (len(samples) - 1) + 0.5)
    terrain = "metadata/processingInformation/parameters/referenceTerrainHeight"
    height = np.nan_to_num(_values(product, terrain).mean()) if terrain in product else 0.0
    levels = _values(cube, "heightAboveEllipsoid")
    below, above = np.argsort(np.abs(levels - height))[:2]
    share = (height - levels[below]) / (levels[above] - levels[below])
    x, y = (_values(cube, f"coordinate{axis}")[[below, above]] for axis in "XY")
    crs = f"EPSG:{int(_values(cube, 'epsg').flat[0])}"
    if crs == "EPSG:4326":
        x = np.unwrap(x, period=360, axis=0)
    x, y = (pair[0] + share * (pair[1] - pair[0]) for pair in (x, y))
    return from_grid(crs, Grid(axes[0], axes[1], np.dstack([x, y, np.full_like(x, height)])))


def _values(group: h5py.Group, name: str) -> np.ndarray:
    dataset = group[name]
    if dataset.size > _MAX_METADATA:
        raise OSError(f"{dataset.name} claims {dataset.size:,} values")
    return np.asarray(dataset[()])


def _text(group: h5py.Group, name: str) -> str:
    return bytes(_values(group, name).flat[0]).decode(errors="replace") if name in group else ""
