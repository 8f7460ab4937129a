"""Arrays with named axes, as GDAL's multidimensional interface gives them for netCDF and Zarr."""

import ctypes
import json
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from threading import Lock
from typing import Any

import numpy as np
import rasterio

from sar_edges.errors import InputError
from sar_edges.scenes.chunks import Chunks
from sar_edges.scenes.gdal_api import gdal

_OPEN_FLAGS = 0x10 | 0x40  # multidimensional, with an error message
_LEAST_BLOCK_VALUES, _MAX_BLOCK_VALUES = 2**16, 2**28
_DTYPES = {
    "Byte": "u1", "Int8": "i1", "UInt16": "u2", "Int16": "i2", "UInt32": "u4", "Int32": "i4",
    "UInt64": "u8", "Int64": "i8", "Float16": "f2", "Float32": "f4", "Float64": "f8",
    "CInt16": "i2,i2", "CInt32": "i4,i4", "CFloat32": "c8", "CFloat64": "c16",
}  # fmt: skip


class Store:
    """A file or folder of arrays, open until `resources` closes. Messages call it `name`."""

    def __init__(self, name: str, location: str, resources: ExitStack) -> None:
        self.name, self.resources, self.lock = name, resources, Lock()
        self.handle = gdal().GDALOpenEx(location.encode(), _OPEN_FLAGS, None, None, None)
        self.check(self.handle)
        resources.callback(gdal().GDALClose, self.handle)
        self.root = gdal().GDALDatasetGetRootGroup(self.handle)
        resources.callback(gdal().GDALGroupRelease, self.root)
        self.is_open = True
        resources.callback(setattr, self, "is_open", False)
        info = self.describe()
        self.driver, self.attributes = info.get("driver", ""), info.get("attributes", {})
        self.arrays = {array.path: array for array in self._walk(info, "")}

    def describe(self, *arguments: str) -> dict[str, Any]:
        """What `gdalmdiminfo` prints with these arguments."""
        words = (ctypes.c_char_p * (len(arguments) + 1))(*map(str.encode, arguments))
        options = gdal().GDALMultiDimInfoOptionsNew(words, None)
        text = gdal().GDALMultiDimInfo(self.handle, options)
        gdal().GDALMultiDimInfoOptionsFree(options)
        self.check(text)
        document = ctypes.string_at(text).decode(errors="replace")
        gdal().VSIFree(text)
        return json.loads(document, strict=False)

    def check(self, result: int | None) -> None:
        if not result:
            cause = gdal().CPLGetLastErrorMsg().decode(errors="replace")
            raise InputError(f"{self.name} cannot be read as netCDF or Zarr: {cause}")

    def _walk(self, group: dict[str, Any], path: str) -> Iterator["Array"]:
        for name, info in group.get("arrays", {}).items():
            yield Array(self, f"{path}/{name}", info)
        for name, inner in group.get("groups", {}).items():
            yield from self._walk(inner, f"{path}/{name}")


class Array:
    """One variable. `dtype` is None unless it holds numbers."""

    def __init__(self, store: Store, path: str, info: dict[str, Any]) -> None:
        self.store, self.path, self.info = store, path, info
        self.name = path.rpartition("/")[2]
        self.attributes: dict[str, Any] = info.get("attributes", {})
        self.shape: tuple[int, ...] = tuple(info.get("dimension_size", ()))
        self.axes: list[str] = [
            axis if isinstance(axis, str) else axis.get("full_name", "")
            for axis in info.get("dimensions", ())
        ]
        code = _DTYPES.get(str(info.get("datatype")))
        self.dtype = np.dtype(code) if code else None
        self.block = _enlarged(info.get("block_size", ()), self.shape)
        self._handles: tuple[int, int] | None = None
        self._chunks = Chunks(self._read, self.shape, self.block)  # GDAL would decode them anew

    def read(self, start: Sequence[int], count: Sequence[int]) -> np.ndarray:
        """The stored values of a box."""
        assert self.dtype is not None
        return (
            self._chunks.read(start, count, self.dtype) if self.block else self._read(start, count)
        )

    def _read(self, start: Sequence[int], count: Sequence[int]) -> np.ndarray:
        if not self.store.is_open:
            raise InputError(f"{self.store.name} has been closed")
        values = np.empty(count, self.dtype)
        box = (ctypes.c_uint64 * len(start))(*start), (ctypes.c_size_t * len(count))(*count)
        with self.store.lock, rasterio.Env():  # logs GDAL's complaints, or it would print them
            array, kind = self._handles = self._handles or self._open()
            done = gdal().GDALMDArrayRead(
                array, *box, None, None, kind, values.ctypes.data, None, 0
            )
            self.store.check(done)
        return values

    def labels(self) -> list[str]:
        """The values of a coordinate that holds text; none for any other."""
        if self.info.get("datatype") != "String":
            return []
        return list(
            map(str, np.ravel(self.store.describe("-detailed", "-array", self.path)["values"]))
        )

    def _open(self) -> tuple[int, int]:
        array = gdal().GDALGroupOpenMDArrayFromFullname(self.store.root, self.path.encode(), None)
        self.store.check(array)
        self.store.resources.callback(gdal().GDALMDArrayRelease, array)
        self.store.resources.callback(self._chunks.clear)
        kind = gdal().GDALMDArrayGetDataType(array)
        self.store.resources.callback(gdal().GDALExtendedDataTypeRelease, kind)
        return array, kind


def _enlarged(chunk: Sequence[int], shape: Sequence[int]) -> list[int]:
    """As many whole chunks as are worth reading at once; none if it is not stored in chunks."""
    block = [min(size, most) for size, most in zip(chunk, shape, strict=False)]
    if not all(block) or math.prod(block) > _MAX_BLOCK_VALUES:
        return []
    for axis in reversed(range(len(block))):
        while math.prod(block) < _LEAST_BLOCK_VALUES and block[axis] < shape[axis]:
            block[axis] *= 2
    return block
