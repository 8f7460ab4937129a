"""xarray's DataArrays, in and out. xarray itself is never imported."""

from typing import TYPE_CHECKING, Any

import numpy as np

from sar_edges.errors import InputError
from sar_edges.scenes.arrays import array_bands
from sar_edges.scenes.axes import image_axes
from sar_edges.scenes.channels import scene_of_bands
from sar_edges.scenes.earth import LONLAT
from sar_edges.scenes.options import ReadOptions
from sar_edges.scenes.scene import Scene

if TYPE_CHECKING:
    from sar_edges.scenes.geolocation import Geolocation


def is_dataarray(source: Any) -> bool:
    """Whether a source is an `xarray.DataArray`."""
    return all(hasattr(type(source), name) for name in ("dims", "coords", "dtype", "isel"))


def _image_dims(source: Any) -> list[str]:
    if source.ndim < 2:
        return list(source.dims)
    return [source.dims[axis] for axis in image_axes([[dim] for dim in source.dims], source.shape)]


def _geolocation(source: Any, dims: list[str]) -> "Geolocation | None":
    """By its map coordinates, and the CRS that rioxarray or odc-geo keeps beside them."""
    from sar_edges.scenes.geolocation import from_centres

    if dims[1] not in ("x", "lon", "longitude") or not all(dim in source.coords for dim in dims):
        return None
    y, x = (source.coords[dim].values for dim in dims)
    crs = None if dims[1] == "x" else LONLAT
    for coordinate in source.coords.values():
        if wkt := coordinate.attrs.get("crs_wkt") or coordinate.attrs.get("spatial_ref"):
            from sar_edges.scenes.rasters import wkt_text

            crs = wkt_text(wkt)
    return from_centres(crs, x, y) if {x.dtype.kind, y.dtype.kind} <= set("iuf") else None


def open_dataarray(source: Any, options: ReadOptions) -> Scene:
    """The scene of a DataArray, by its units, fill value and band labels. It is read lazily."""
    name, dims = f"the DataArray {source.name or ''}".strip(), _image_dims(source)
    others = [dim for dim in source.dims if dim not in dims]
    varying = [dim for dim in others if source.sizes[dim] != 1]
    if len(varying) > 1:
        raise InputError(f"{name} has the dimensions {source.dims}; select along one of {varying}")
    image = source.squeeze([dim for dim in others if dim not in varying]).transpose(*varying, *dims)
    planes = list(image) if varying else [image]
    attrs, long_name = source.attrs, source.attrs.get("long_name", "")
    bands = [array_bands(name, lambda plane=plane: plane.variable)[0] for plane in planes]  # type: ignore[misc]
    for index, (band, plane) in enumerate(zip(bands, planes, strict=True)):
        labels = [c.item() for c in plane.coords.values() if c.ndim == 0 and c.dtype.kind in "UO"]
        own = long_name if isinstance(long_name, str) else long_name[index % len(long_name)]
        band.title = " ".join(str(word) for word in (*labels, own, source.name) if word)
        along = [plane.coords[dim].item() for dim in varying if dim in plane.coords]
        band.name = along[0] if along and isinstance(along[0], str) else band.title
        band.block_rows = band.shape[0]  # a lazy array pays for each access
        band.unit = str(attrs.get("units", ""))
        band.nodata = attrs.get("_FillValue", attrs.get("nodata"))
        band.gain, band.offset = attrs.get("scale_factor", 1.0), attrs.get("add_offset", 0.0)
    colour = len(bands) in (3, 4) and source.dtype == np.uint8
    scene = scene_of_bands(name, "DataArray", bands, options, colour)
    scene.geolocation = _geolocation(source, dims)
    return scene


def as_dataarray(source: Any, scene: Scene, values: np.ndarray, name: str) -> Any:
    """A map of the scene's window as a DataArray, with the coordinates of the source."""
    dims, looks = _image_dims(source), scene.details.get("looks", (1, 1))
    coords = source.coords.to_dataset()
    coords = coords.drop_dims([dim for dim in coords.dims if dim not in dims])
    cells: dict[str, int] = {}
    for dim, span, count in zip(dims, scene.window.slices, looks, strict=True):
        if dim in coords.dims:
            coords = coords.isel({dim: slice(span.start * count, span.stop * count)})
            cells |= {dim: count} if count > 1 else {}
    if cells:
        coords = coords.coarsen(cells).mean()
    result = type(source)(values, coords.coords, dims, name)
    if mapping := source.attrs.get("grid_mapping", source.encoding.get("grid_mapping")):
        result.encoding["grid_mapping"] = mapping
    return result
