"""xarray's DataArrays, in and out. xarray itself is never imported."""

from typing import Any

import numpy as np

from sar_edges.errors import InputError
from sar_edges.scenes.arrays import array_bands, bands_last
from sar_edges.scenes.channels import scene_of_bands
from sar_edges.scenes.options import ReadOptions
from sar_edges.scenes.scene import Scene

_SPATIAL = {
    "y", "x", "lat", "lon", "latitude", "longitude", "line", "pixel", "row", "col", "column",
    "sample", "azimuth", "range", "azimuth_time", "slant_range_time", "ground_range",
}  # fmt: skip


def is_dataarray(source: Any) -> bool:
    """Whether a source is an `xarray.DataArray`."""
    return all(hasattr(type(source), name) for name in ("dims", "coords", "dtype", "isel"))


def _image_dims(source: Any) -> list[str]:
    named = [dim for dim in source.dims if dim in _SPATIAL]
    if len(named) == 2:
        return named
    return list(source.dims[:2] if bands_last(source.shape) else source.dims[-2:])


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
        band.name = " ".join(str(word) for word in (*labels, own, source.name) if word)
        band.block_rows = band.shape[0]  # a lazy array pays for each access
        band.unit = str(attrs.get("units", ""))
        band.nodata = attrs.get("_FillValue", attrs.get("nodata"))
        band.gain, band.offset = attrs.get("scale_factor", 1.0), attrs.get("add_offset", 0.0)
    colour = len(bands) in (3, 4) and source.dtype == np.uint8
    return scene_of_bands(name, "DataArray", bands, options, colour)


def like(source: Any, scene: Scene, values: np.ndarray, name: str) -> Any:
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
