"""What a path is, judged cheaply. Remote and /vsi paths stay strings throughout."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_SCENE_SUFFIXES = {
    ".tif", ".tiff", ".gtiff", ".vrt", ".img", ".jp2", ".ntf", ".nitf", ".png", ".jpg", ".jpeg",
    ".pgm", ".bmp", ".npy", ".mat", ".h5", ".hdf5", ".he5", ".nc", ".nc4", ".dim", ".safe",
}  # fmt: skip
_ISCE_IMAGE = re.compile(r"\.(r?slc|amp)(\.(full|geo))*$")
_REMOTE = re.compile(r"/vsi|[a-z][a-z0-9+]+://|(?:[A-Z][A-Za-z0-9_]+|netcdf):[\"/\w.]")
_SYNTAX = '!;?#"{}<\t\n\r'  # what one or other of the libraries reads as more than a name
VARIABLE = re.compile(r'(?is)(?:netcdf|zarr):(?:"(?P<quoted>.+)"|(?P<bare>.+)):(?P<variable>[^:]+)')
MEASUREMENT = re.compile(r"(?:^|/)measurement/[^/.][^/]*\.tiff?$", re.IGNORECASE)


def is_remote(path: str | os.PathLike[str]) -> bool:
    """Whether only GDAL can resolve it: a URL, a /vsi path, or a name such as NETCDF:file:VV."""
    return bool(_REMOTE.match(os.fspath(path))) and not os.path.exists(path)


def is_scene(path: str | os.PathLike[str]) -> bool:
    """Whether a path met in a folder is meant as a scene, even a damaged one, or is a stray."""
    if is_remote(path):
        return True
    path = Path(path)
    suffix = path.suffix.lower()
    if path.name.startswith("."):
        return False
    if path.is_dir():
        is_snap = suffix == ".data" and any(path.glob("*.img"))
        return suffix == ".safe" or (path / "manifest.safe").is_file() or is_snap or is_cube(path)
    if suffix == ".zip":
        return bool(re.match(r"s1._", path.name.lower())) or _zip_holds_product(path)
    if _ISCE_IMAGE.search(path.name) and any(Path(f"{path}.{x}").is_file() for x in ("xml", "rsc")):
        return True
    has_header = suffix != ".hdr" and suffix in ("", ".bin", ".dat", ".raw", ".slc", ".bsq")
    return suffix in _SCENE_SUFFIXES or (has_header and _has_envi_header(path))


def is_cube(path: str | os.PathLike[str]) -> bool:
    """Whether a path is netCDF or Zarr by its name or, for a folder, by what it holds."""
    path = os.fspath(path)
    if is_remote(path) and VARIABLE.fullmatch(path):
        return True
    markers = (os.path.join(path, name) for name in (".zgroup", ".zarray", "zarr.json"))
    return base_name(path).lower().endswith((".nc", ".nc4", ".zarr")) or any(
        map(os.path.isfile, markers)
    )


def split_archive(address: str) -> tuple[str, str]:
    """The archive and the member in what follows zip://. Either may hold a "!" of its own."""
    found = re.fullmatch(r"(?is)(.*?\.(?:zip|tar|tgz|gz)(?:\?[^!]*)?)(?:!(.*))?", address)
    archive, _, member = address.partition("!")
    return (found[1], found[2] or "") if found else (archive, member)


def _has_envi_header(path: Path) -> bool:
    return path.with_suffix(".hdr").is_file() or Path(f"{path}.hdr").is_file()


def _zip_holds_product(path: Path) -> bool:
    import zipfile

    try:
        with zipfile.ZipFile(path) as archive:
            return any(map(MEASUREMENT.search, archive.namelist()))
    except (OSError, zipfile.BadZipFile):
        return True  # a broken download should be reported, not passed over


def base_name(path: str) -> str:
    """The last part of a path, without a URL's query."""
    if not is_remote(path):
        return os.path.basename(path.rstrip("/" + os.sep))
    if "://" in path:
        from urllib.parse import unquote

        archive, member = split_archive(path) if re.match("zip|tar", path) else (path, "")
        is_url = not re.match("(zip|tar|file)(\\+file)?://", path)
        path = member or (unquote(archive.split("?")[0]) if is_url else archive)
    return re.split(r"[/\\]", path.rstrip("/\\"))[-1]


def scene_stem(path: str | os.PathLike[str]) -> str:
    """A name for a scene's outputs: a manifest goes by its product, and x.SAFE.zip is x."""
    text = os.fspath(path) if is_remote(path) else os.path.abspath(path)
    name = base_name(re.sub(r"(?i)[/\\]manifest\.safe(\?.*)?$", "", text))
    stem = name if os.path.isdir(text) else os.path.splitext(name)[0]
    stem = re.sub(r"(?i)\.(safe|zarr|data)$", "", stem)
    return re.sub(r'[:"]+', "_", stem) if is_remote(path) else stem


def looks_like_sentinel1(path: str) -> bool:
    """Whether a path may be a product: a zip, a folder, a manifest or a measurement TIFF."""
    if base_name(path).lower().endswith((".zip", ".zip}", ".safe")):
        return True
    if is_remote(path):
        return bool(MEASUREMENT.search(path.split("?")[0]) or base_name(path).startswith("S1"))
    return os.path.isdir(path) or bool(MEASUREMENT.search(Path(path).absolute().as_posix()))


@contextmanager
def plain_path(path: str | os.PathLike[str], syntax: str = _SYNTAX) -> Iterator[str]:
    """An absolute path to a local file that GDAL, rasterio and pyogrio all take literally.

    If the path holds any of the characters in `syntax`, it goes through temporary links. A new
    file must have a plain name, in any folder: write it so, and rename it afterwards.
    """
    path = os.path.join(os.getcwd(), path)
    special = re.compile(f"[{re.escape(syntax)}\ud800-\udfff]")  # those are bytes, not UTF-8
    if not special.search(path):
        yield path
        return
    folder, name = os.path.split(path)
    with tempfile.TemporaryDirectory(prefix="sar-edges-") as links:
        if not special.search(name):
            os.symlink(folder, os.path.join(links, "folder"), target_is_directory=True)
            yield os.path.join(links, "folder", name)
            return
        for each in os.listdir(folder):
            if each.startswith(os.path.splitext(name)[0]):  # the file and its sidecars
                os.symlink(os.path.join(folder, each), os.path.join(links, special.sub("_", each)))
        yield os.path.join(links, special.sub("_", name))
