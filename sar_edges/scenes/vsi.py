"""Bytes from GDAL's virtual file systems, so that XML and HDF5 are reached just as rasters are."""

import ctypes
import io
import os
import re
from typing import IO, Any

from sar_edges.scenes.gdal_api import gdal
from sar_edges.scenes.paths import is_remote, split_archive

_CLOUDS = ("s3", "gs", "az", "oss")


def vsi_path(path: str) -> str:
    """GDAL's name for a URL such as https://…, s3://… or zip://archive!member."""
    found = re.match(r"([a-z0-9+]+)://(.*)", path) if is_remote(path) else None
    if not found:
        return path
    scheme, rest = found.groups()
    if scheme in ("zip", "tar") or "+" in scheme:
        container, _, inner = scheme.partition("+")
        archive, member = split_archive(rest)
        archive = vsi_path(f"{inner}://{archive}") if inner else archive
        return f"/vsi{container}/{{{archive}}}/{member.lstrip('/')}"
    if scheme == "file":
        return rest
    if scheme in _CLOUDS:
        return f"/vsi{scheme}/{rest}"
    return f"/vsicurl/{path}" if scheme in ("http", "https", "ftp") else path  # such as vrt://


class _VsiFile(io.RawIOBase):
    def __init__(self, path: str) -> None:
        import rasterio

        with rasterio.Env():  # logs GDAL's complaints, which it would otherwise print
            self.handle = gdal().VSIFOpenL(os.fsencode(vsi_path(path)), b"rb")
        if not self.handle:
            raise FileNotFoundError(f"{path} does not exist or cannot be reached")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = memoryview(buffer).nbytes
        return gdal().VSIFReadL((ctypes.c_char * size).from_buffer(buffer), 1, size, self.handle)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        gdal().VSIFSeekL(self.handle, 0, whence)  # GDAL's offsets cannot be negative
        position = gdal().VSIFTellL(self.handle) + offset
        if position < 0 or gdal().VSIFSeekL(self.handle, position, os.SEEK_SET):
            raise OSError(f"cannot seek to byte {position}")
        return position

    def close(self) -> None:
        if self.handle:
            gdal().VSIFCloseL(self.handle)
            self.handle = None
        super().close()


def open_bytes(path: str) -> IO[bytes]:
    """Open a local file, a URL or a /vsi path."""
    return io.BufferedReader(_VsiFile(path)) if is_remote(path) else open(path, "rb")


def file_size(path: str) -> int | None:
    """The size in bytes of a local file, a URL or a /vsi path; None if it is not there."""
    try:
        with open_bytes(path) as file:
            return file.seek(0, os.SEEK_END)
    except OSError:
        return None


def remote_stat(path: str) -> tuple[int, str] | None:
    """A remote file's size, and text that changes when it does; None if it is not there."""
    size = file_size(path)
    if size is None:
        return None
    outer = vsi_path(path)
    if inside := re.match(r"(?i)/vsi(?:zip|tar)/(?:\{(.+)\}|(.+?\.(?:zip|tar|tgz)))", outer):
        outer = inside[1] or inside[2]
    if os.path.exists(outer):
        return size, str(os.stat(outer).st_mtime_ns)
    headers = gdal().VSIGetFileMetadata(os.fsencode(outer), b"HEADERS", None)
    stamps = [gdal().CSLFetchNameValue(headers, key) for key in (b"ETag", b"Last-Modified")]
    gdal().CSLDestroy(headers)
    return size, b" ".join(filter(None, stamps)).decode(errors="replace")
