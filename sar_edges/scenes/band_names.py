"""What the name of a band or of a file says that it holds."""

import re
from enum import IntEnum

from sar_edges.scenes.options import POLARISATIONS
from sar_edges.scenes.scale import named_scale

_POL = "|".join(POLARISATIONS)
_PART = re.compile(
    r"(?<![a-z0-9])(?:(i|re|real|in-?phase)|q|im|imag|imaginary|quadrature)(?![a-z0-9])"
)
# Made from two images, even if named like one: Intensity_ifg_VV, Sigma0_VV/Sigma0_VH.
_DERIVED = re.compile(
    r"(?<![a-z])(coh|coherence|corr?|(?<!in-)phase|ifg|interferogram|ratio|diff|difference"
    r"|[hv]{2}[a-z0-9_ ]*[/÷][a-z0-9_ ]*[hv]{2}"
    r"|vv[-_ ]?vh|vh[-_ ]?vv|hh[-_ ]?hv|hv[-_ ]?hh)(?![a-z])"
)
_ANCILLARY = re.compile(
    r"angle|mask|(?<![a-z])(inc|incidence|lia|dem|elevation|height|layover|shadow|area|noise|nesz"
    r"|lat|latitude|lon|longitude|rvi|entropy|anisotropy|alpha|looks|count|quality|flags?|bnds"
    r"|bounds|deg|degrees?|rad|radians?)(?![a-z])"
)


class Content(IntEnum):
    """What a band holds, in order of preference."""

    BACKSCATTER = 0
    UNKNOWN = 1
    DOUBTFUL = 2  # noise_VV, or "VV, noise removed"
    OTHER = 3


def content_of(name: str, unit: str = "") -> Content:
    """Whether a band is named as backscatter, as something else, or as neither."""
    text = f"{name} {unit}".lower()
    if _DERIVED.search(text):
        return Content.OTHER
    if named_scale(name) or "backscatter" in text:
        return Content.BACKSCATTER
    if _ANCILLARY.search(text):
        return Content.DOUBTFUL if polarisation_of(name) else Content.OTHER
    return Content.BACKSCATTER if named_scale(unit) or polarisation_of(name) else Content.UNKNOWN


def polarisation_of(text: str) -> str | None:
    """The polarisation in a name such as Sigma0_VV, iw-vh.tiff or HHHH."""
    found = re.search(rf"(?<![A-Z])({_POL})\1?(?![A-Z])", text.upper())
    return found[1] if found else None


def complex_part(text: str) -> tuple[str, bool] | None:
    """For a name such as i_VV or imag: the rest of it, and whether it is the real part."""
    part = _PART.search(text.lower())
    return (_PART.sub("", text.lower(), 1), bool(part[1])) if part else None


def choose_images(names: dict[str, str]) -> list[str]:
    """The keys of the images in a container that make one scene; none if that is unclear."""
    if len(names) == 1 or not any(names.values()):
        return list(names)
    usable = {key: name for key, name in names.items() if content_of(name) != Content.OTHER}
    named = [key for key, name in usable.items() if content_of(name) == Content.BACKSCATTER]
    parts = [key for key, name in usable.items() if complex_part(name) and key not in named]
    return named + parts * (len(parts) > 1) or list(usable) * (len(usable) == 1)
