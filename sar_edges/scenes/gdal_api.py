"""The C functions of the GDAL that rasterio has loaded, for which it has no call of its own."""

import ctypes
from ctypes import c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

# The result, then the arguments.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "VSIFOpenL": (c_void_p, c_char_p, c_char_p),
    "VSIFReadL": (c_size_t, c_void_p, c_size_t, c_size_t, c_void_p),
    "VSIFSeekL": (c_int, c_void_p, c_uint64, c_int),
    "VSIFTellL": (c_uint64, c_void_p),
    "VSIFCloseL": (c_int, c_void_p),
    "VSIFree": (None, c_void_p),
    "VSIGetFileMetadata": (c_void_p, c_char_p, c_char_p, c_void_p),
    "CSLFetchNameValue": (c_char_p, c_void_p, c_char_p),
    "CSLDestroy": (None, c_void_p),
    "CPLGetLastErrorMsg": (c_char_p,),
    "GDALOpenEx": (c_void_p, c_char_p, c_uint, c_void_p, c_void_p, c_void_p),
    "GDALClose": (c_int, c_void_p),
    "GDALMultiDimInfoOptionsNew": (c_void_p, c_void_p, c_void_p),
    "GDALMultiDimInfoOptionsFree": (None, c_void_p),
    "GDALMultiDimInfo": (c_void_p, c_void_p, c_void_p),
    "GDALDatasetGetRootGroup": (c_void_p, c_void_p),
    "GDALGroupRelease": (None, c_void_p),
    "GDALGroupOpenMDArrayFromFullname": (c_void_p, c_void_p, c_char_p, c_void_p),
    "GDALMDArrayRelease": (None, c_void_p),
    "GDALMDArrayGetDataType": (c_void_p, c_void_p),
    "GDALExtendedDataTypeRelease": (None, c_void_p),
    "GDALMDArrayRead": (c_int, *[c_void_p] * 8, c_size_t),
}


@cache
def gdal() -> ctypes.CDLL:
    """The library. Its calls release the GIL."""
    import rasterio._base

    module = Path(rasterio._base.__file__)
    # Windows does not look for a function in the libraries that a module links to.
    library = ctypes.CDLL(str(next(module.parents[1].glob("rasterio.libs/gdal*.dll"), module)))
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library
