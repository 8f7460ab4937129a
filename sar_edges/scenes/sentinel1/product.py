"""The files of a product, whether it is a folder or a zip, local or remote, whole or partial."""

import io
import os
import re
import zipfile
import zlib
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from xml.etree.ElementTree import Element

from sar_edges.errors import InputError
from sar_edges.scenes.paths import MEASUREMENT, base_name, is_remote
from sar_edges.scenes.rasters import gdal_name
from sar_edges.scenes.safe_xml import MAX_XML_BYTES, parse_xml
from sar_edges.scenes.vsi import file_size, open_bytes, vsi_path

_MANIFEST = "manifest.safe"
# s1a-iw2-slc-vv-….tiff as delivered, and iw-vv.tiff as in the cloud archives.
_MEMBER = re.compile(
    r"(?P<root>(?:.*/)?)(?P<folder>measurement|annotation)/(?P<stem>(?:s1.-)?"
    r"(?P<swath>[ie]w\d?|s\d|wv\d)-(?:slc-|grd-)?(?P<pol>[hv]{2})[^/]*)\.(?:tiff?|xml)",
    re.IGNORECASE | re.DOTALL,
)
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, OSError)


@dataclass(frozen=True)
class Image:
    """A measurement TIFF, and its annotation and calibration if they are there."""

    swath: str
    pol: str
    tiff: str
    xml: str | None
    calibration: str = ""  # none, if empty


@dataclass
class Product:
    """Members are named by their path below `root`, a folder or a zip."""

    root: str
    archive: zipfile.ZipFile | None = None
    images: list[Image] = field(default_factory=list)
    manifest: str | None = None
    literal_root: str = ""  # a name for the zip that GDAL cannot mistake for its own syntax

    def path(self, member: str, archive: str = "") -> str:
        """A member's name for messages, and for GDAL."""
        if self.archive:
            return f"/vsizip/{{{archive or self.root}}}/{member}"
        folder, mark, query = (
            self.root.partition("?") if is_remote(self.root) else (self.root, "", "")
        )
        return f"{folder.rstrip('/')}/{member}{mark}{query}"

    def size(self, member: str) -> int | None:
        if self.archive:
            entry = self.archive.NameToInfo.get(member)
            return entry.file_size if entry else None
        return file_size(self.path(member))

    def xml(self, member: str) -> Element:
        return parse_xml(self.path(member), io.BytesIO(self.read(member)))

    def read(self, member: str) -> bytes:
        """The bytes of an XML member, or enough of them to show that it is too large."""
        path = self.path(member)
        try:
            with self.archive.open(member) if self.archive else open_bytes(path) as file:
                return file.read(MAX_XML_BYTES + 1)
        except _ZIP_ERRORS as error:
            raise InputError(f"{path} cannot be read ({error}); fetch it again") from error

    def processor_version(self) -> float | None:
        """The version of the IPF, such as 3.4."""
        for software in self.xml(self.manifest).iterfind(".//{*}software") if self.manifest else ():
            if re.fullmatch(r"\d+\.\d+", version := software.get("version", "")):
                return float(version)
        return None


def find_product(path: str, resources: ExitStack) -> Product | None:
    """The product that a path names or lies in; None if it is not Sentinel-1's."""
    location = vsi_path(path) if is_remote(path) else Path(path).absolute().as_posix()
    location = re.sub(r"(?i)^/vsizip/\{?(.*\.zip)\}?/?$", r"\1", location)
    plain, mark, query = location.partition("?") if is_remote(location) else (location, "", "")
    only = _MEMBER.fullmatch(plain) if MEASUREMENT.search(plain) else None
    if only:
        product = Product(only["root"] + mark + query)
    elif base_name(location).lower().endswith(".zip") and not os.path.isdir(location):
        product = Product(location, _open_zip(path, location, resources))
        product.literal_root = gdal_name(location, resources)
    else:
        product = Product(re.sub(rf"(?i)/{_MANIFEST}$", "", plain) + mark + query)
    members = _list(product, only)
    found = [match for match in map(_MEMBER.fullmatch, members) if match]
    roots = sorted({match["root"] for match in found})
    if len(roots) > 1:
        raise InputError(f"{path} holds several products; give one of them: {', '.join(roots)}")
    product.manifest = next((m for m in members if m.lower().endswith(_MANIFEST)), None)
    product.images = [_with_calibration(product, image) for image in _pair(found, only)]
    if only and not (product.manifest or product.images[0].xml or ".safe/" in plain.lower()):
        return None  # a TIFF in some other folder called measurement
    if not product.images and (found or product.manifest or plain.lower().endswith(".safe")):
        raise InputError(f"{path} has no Sentinel-1 measurement TIFF, or cannot be reached")
    if not product.images and product.archive:
        raise InputError(
            f"{path} is not a Sentinel-1 product; to read a raster in it, give "
            f"/vsizip/{location}/MEMBER. It holds {', '.join(members[:8]) or 'nothing'}"
        )
    return product if product.images else None


def _open_zip(path: str, location: str, resources: ExitStack) -> zipfile.ZipFile:
    try:
        file = resources.enter_context(open_bytes(location))
        return resources.enter_context(zipfile.ZipFile(file))
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"{path} does not exist or cannot be reached") from error
    except (*_ZIP_ERRORS, ValueError) as error:
        raise InputError(f"{path} is truncated or is not a zip; download it again") from error


def _list(product: Product, only: re.Match[str] | None) -> list[str]:
    """The members that are really there."""
    if product.archive:
        names = product.archive.namelist()
        return [name for name in names if not re.search(r"(^|/)(\._|__MACOSX/)", name)]
    if not is_remote(product.root):
        root = Path(product.root)
        patterns = (_MANIFEST, "measurement/*", "annotation/*")
        return sorted(p.relative_to(root).as_posix() for each in patterns for p in root.glob(each))
    # Servers seldom list folders, and a manifest names files that a partial product lacks.
    listed = [_MANIFEST]
    if only:
        listed += [only.string[only.end("root") :], f"annotation/{only['stem']}.xml"]
    elif product.size(_MANIFEST):
        links = product.xml(_MANIFEST).iterfind(".//{*}fileLocation")
        found = (_MEMBER.fullmatch(link.get("href", "").removeprefix("./")) for link in links)
        members = [match for match in found if match and not match["root"]][:256]
        listed = [name for match in members for name in _on_server(product, match)]
        return [_MANIFEST, *listed]
    return [member for member in listed if product.size(member) is not None]


def _on_server(product: Product, listed: re.Match[str]) -> list[str]:
    """A member's name, if it is there. Cloud archives shorten the names, but not in manifests."""
    suffix = os.path.splitext(listed.string)[1]
    names = listed.string, f"{listed['folder']}/{listed['swath']}-{listed['pol']}{suffix}"
    return next(([name] for name in names if product.size(name) is not None), [])


def _with_calibration(product: Product, image: Image) -> Image:
    folder, _, name = (image.xml or "").rpartition("/")
    member = f"{folder}/calibration/calibration-{name}"
    return replace(image, calibration=member) if name and product.size(member) else image


def _pair(found: list[re.Match[str]], only: re.Match[str] | None) -> list[Image]:
    xmls = [match for match in found if match.string.lower().endswith(".xml")]
    by_stem = {match["stem"].lower().removesuffix("-cog"): match.string for match in xmls}
    images = []
    for match in found:
        stem = match["stem"].lower()
        if MEASUREMENT.search(match.string) and (not only or stem == only["stem"].lower()):
            xml = by_stem.get(stem.removesuffix("-cog"))
            images.append(Image(match["swath"].upper(), match["pol"].upper(), match.string, xml))
    if only and not images:
        raise InputError(f"{only.string} does not exist or cannot be reached")
    return sorted(images, key=lambda image: (image.swath, image.pol))
