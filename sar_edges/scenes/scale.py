"""Telling amplitude from intensity from dB, without guessing."""

import re

import numpy as np

from sar_edges.errors import ScaleError
from sar_edges.scenes.bands import Band

# Tried in this order, since "Intensity_VV_db" is in dB and "sigma0 amplitude" is amplitude.
_WORDS = {
    "db": r"db|decibels?",
    "amplitude": r"amplitude|magnitude",
    "intensity": r"intensity|power|m\^?2 ?/ ?m\^?2|m2 m-2|(sigma|gamma|beta)[ _]?(0|n[ao]ught)",
}
_HYP3_SCALES = {"p": "intensity", "a": "amplitude", "d": "db"}
_POL = r"[hv]{2}"


def choose_scale(name: str, band: Band, given: str | None) -> tuple[str, str]:
    """A band's scale, and the evidence for it."""
    if band.is_complex:
        return "complex", "modulus"
    if given == "db":
        return given, "as given"
    stated = _named_scale(band.unit)
    if stated == "db" and not given:
        return stated, f"by its unit, {band.unit}"
    if _mostly_negative(band):
        if given or stated:
            raise ScaleError(
                f"{name} is mostly negative, so it cannot be {given or stated}; "
                "if it is in decibels, pass --scale db"
            )
        return "db", "since it is mostly negative"
    if given:
        return given, "as given"
    if stated:
        return stated, f"by its unit, {band.unit}"
    if stated := _named_scale(band.name):
        return stated, f"by its name, {band.name}"
    if band.convention:
        return band.convention[0], f"as usual for {band.convention[1]}"
    raise ScaleError(
        f"nothing in {name} says whether its values are amplitude, intensity or dB; "
        "pass --scale amplitude, --scale intensity or --scale db"
    )


def _named_scale(text: str) -> str | None:
    for scale, words in _WORDS.items():
        if re.search(rf"(?<![a-z])({words})(?![a-z])", text.lower()):
            return scale
    return None


def _mostly_negative(band: Band) -> bool:
    if band.dtype.kind in "ub" and band.gain > 0 and band.offset >= 0:
        return False
    values = band.sample
    if not values.size:
        return False
    above_least = values[values > values.min()]  # the least may be undeclared fill, such as -9999
    # Clearly more than half: zero-mean data, and noise-subtracted water, are half negative.
    return bool(np.mean((above_least if above_least.size else values) < 0) > 0.6)


def producer_convention(
    file_name: str, tags: dict[str, str], dtype: np.dtype
) -> tuple[str, str] | None:
    """The scale that a raster's producer documents, where its name or tags identify one."""
    name, text = file_name.lower(), " ".join(tags.values()).lower()
    if dtype.kind == "f":
        if tags.get("PRODUCT_TYPE") == "RTC-S1" or re.match(
            rf"opera_l2_rtc-s1_.*_{_POL}(?![a-z])", name
        ):
            return "intensity", "OPERA RTC"
        if hyp3 := re.match(rf"s1._.*_rtc\d+_._[gs]([pad])[a-z]{{4}}_\w{{4}}_{_POL}[._]", name):
            return _HYP3_SCALES[hyp3[1]], "ASF HyP3 RTC"
        if re.fullmatch(rf"(iw|ew)-{_POL}\.rtc\.tiff?", name):
            return "intensity", "Planetary Computer RTC"
    # Digital numbers only: a floating-point copy keeps the tags whatever was done to it.
    if dtype == np.uint16:
        if re.match(rf"s1.-\w\w-grd-{_POL}-", name) or re.search(r"sentinel-1. \w\w grd", text):
            return "amplitude", "a Sentinel-1 GRD"
        if re.match(r"iceye_.*_grd_", name):
            return "amplitude", "an ICEYE GRD"
        if re.match(r"capella_.*_ge[oc]_", name):
            return "amplitude", "a Capella GEO or GEC"
    return None
