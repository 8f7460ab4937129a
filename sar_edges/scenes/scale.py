"""Telling amplitude from intensity from dB without guessing, and checking that the values fit."""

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
_ENOUGH = 64  # values, to judge their distribution
_MAX_DB_STEP = 10  # the median between near pixels; single-look speckle gives 5
_MAX_DB_SPREAD = 90  # from the 1st to the 99th percentile; real scenes give 10 to 60
_MAX_WHOLE_DB = 100  # 16-bit amplitudes reach 96 dB


def choose_scale(name: str, band: Band, given: str | None) -> tuple[str, str]:
    """A band's scale, and the evidence for it. It is an error if the values cannot be that."""
    if band.is_complex:
        return "complex", ""
    scale, evidence = _stated_scale(name, band, given)
    if fault := _unlike_db(band) if scale == "db" else _unlike_linear(band, scale):
        taken = "dB" if scale == "db" else scale
        raise ScaleError(f"the values of {name} cannot be {taken} ({evidence}): {fault}")
    return scale, evidence


def _stated_scale(name: str, band: Band, given: str | None) -> tuple[str, str]:
    if given:
        return given, "as given"
    if stated := named_scale(band.unit):
        return stated, f"by its unit, {band.unit}"
    if _mostly_negative(band.sample.values):
        return "db", "since it is mostly negative"
    name_and_title = band.title if band.name in band.title else f"{band.name} {band.title}".strip()
    if stated := named_scale(name_and_title):
        return stated, f"by its name, {name_and_title}"
    if band.convention:
        return band.convention[0], f"as usual for {band.convention[1]}"
    raise ScaleError(
        f"nothing in {name} says whether its values are amplitude, intensity or dB; "
        "pass --scale amplitude, --scale intensity or --scale db"
    )


def named_scale(text: str) -> str | None:
    """The scale that a unit or a band's name states."""
    for scale, words in _WORDS.items():
        if re.search(rf"(?<![a-z])({words})(?![a-z])", text.lower()):
            return scale
    return None


def _mostly_negative(values: np.ndarray) -> bool:
    if not values.size:
        return False
    above_least = values[values > values.min()]  # the least may be undeclared fill, such as -9999
    # Clearly more than half: zero-mean data, and noise-subtracted water, are half negative.
    return bool(np.mean((above_least if above_least.size else values) < 0) > 0.6)


def _unlike_linear(band: Band, scale: str) -> str | None:
    """Why a band is not amplitude or intensity, and how to give it."""
    values = band.sample.values
    if _mostly_negative(values):
        return "they are mostly negative. If they are in decibels, pass --scale db"
    if values.size < _ENOUGH or band.sample.is_clean or (negative := np.mean(values < 0)) < 0.25:
        return None
    low, high = np.percentile(values, [1, 99])
    # Intensity from which the noise was subtracted is often negative, but skewed to the right.
    if scale == "intensity" and high > -1.3 * low:
        return None
    return (
        f"{negative:.0%} of them are negative. If they are one part of complex samples, give both "
        "parts, as a complex band or as two bands; if they are in decibels, pass --scale db"
    )


def _unlike_db(band: Band) -> str | None:
    """Why a band is not in decibels, and how to give it."""
    values, triples = band.sample.values, band.sample.triples
    if values.size < _ENOUGH:
        return None
    low, median, high = np.percentile(values, [1, 50, 99])
    span = f"they run from {low:.4g} to {high:.4g}"
    linear = f"{span}, as linear values do. Pass --scale intensity or --scale amplitude"
    if band.sample.is_clean or triples.shape[1] < _ENOUGH:
        if 0 < low < high < 1:
            return linear
        too_wide = high - low > _MAX_DB_SPREAD and max(-low, high) > 2 * _MAX_WHOLE_DB
    else:
        before, middle, after = triples
        darker, brighter = np.percentile(middle - (before + after) / 2, [5, 95])
        # Speckle has a long bright tail in linear values, and a long dark one in decibels.
        skewed = brighter > -1.08 * darker and high - median > 1.5 * (median - low)
        if low > 0 and (high < 3 or (skewed and low < median / 2)):
            return linear
        # The darkest values are left out, since they may be blended with fill.
        too_wide = np.ptp(np.percentile(values, [10, 99])) > _MAX_DB_SPREAD
        too_wide |= np.median(np.abs(middle - before)) > _MAX_DB_STEP
    if not (too_wide or (band.is_integer and abs(median) > _MAX_WHOLE_DB)):
        return None
    if low >= 0 and high <= 255:
        return (
            f"{span}, as in a picture. Store the decibels that 0 and 255 stand for as the band's "
            "offset and scale, or pass --scale amplitude to take the picture as it looks"
        )
    return (
        f"{span}. If they are decibels times a factor, such as 100, divide by it or set the band's "
        "scale (gdal_edit -scale 0.01); if they are linear, pass --scale amplitude or intensity"
    )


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
        if re.search(r"\.amp(\.(geo|vrt))*$", name):
            return "amplitude", "ISCE"
        if re.fullmatch(rf"(iw|ew)-{_POL}\.rtc\.tiff?", name):
            return "intensity", "Planetary Computer RTC"
    # Digital numbers only: a floating-point copy keeps the tags whatever was done to it.
    if dtype == np.uint16:
        if re.match(rf"s1.-\w\w-grd-{_POL}-", name) or re.search(r"sentinel-1. \w\w grd", text):
            return "amplitude", "a Sentinel-1 GRD"
        tagged = tags.get("PRODUCT_LEVEL") == "GRD" and "iceye" in text
        if tagged or re.match(r"iceye_(.*_)?grd[_.]", name):
            return "amplitude", "an ICEYE GRD"
        if re.match(r"capella_.*_ge[oc]_", name):
            return "amplitude", "a Capella GEO or GEC"
    return None
