"""What to read of a source, and how."""

import math
import operator
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

from sar_edges.errors import UsageError
from sar_edges.window import Window

SCALES = ("amplitude", "intensity", "db")
POLARISATIONS = ("VV", "HH", "RH", "RV", "LH", "LV", "VH", "HV")  # in order of preference
MAX_LOOKS = 256


@dataclass(frozen=True)
class ReadOptions:
    """Reading options. Values are taken as users type them, and stored in one canonical form."""

    scale: str | None = None  # of real values; None goes by the file
    bidx: int | None = None  # from 1
    window: Window | None = None  # on the full grid: debursted, and multilooked
    swath: tuple[str, ...] = ()  # "IW1"; for NISAR the frequency, "A" or "B"
    burst: tuple[int, ...] = ()  # from 1; all from the least to the greatest are read
    pol: tuple[str, ...] = ()  # a channel each
    bounds: tuple[float, float, float, float] | None = None  # west, south, east, north in degrees
    looks: tuple[int, int] = (1, 1)  # rows, columns
    stack: bool = False  # several sources, or all the bands of one, as channels
    dem: str | None = None
    geoid: str | None = None  # a raster of the geoid's height above the ellipsoid
    dem_datum: str | None = None  # "ellipsoid", where the DEM needs no geoid
    nodata: float | str | None = None  # in place of the file's; "nan", or "null" for none at all
    optical: bool = False  # red, green and blue in 0..1, for an optical model
    needs_scale: ClassVar[bool] = True

    def __post_init__(self) -> None:
        canonical: dict[str, Any] = {
            "scale": _choice("--scale", self.scale, SCALES),
            "dem_datum": self.dem_datum and self.dem_datum.strip().lower(),
            "swath": _words(self.swath),
            "pol": tuple(_choice("--pol", word, POLARISATIONS) for word in _words(self.pol)),
            "burst": _bursts(self.burst),
            "looks": _integers("--looks AZ RG", self.looks or (1, 1), (1, 1)),
            "dem": self.dem and os.fspath(self.dem),
            "nodata": _nodata(self.nodata),
            "geoid": self.geoid and os.fspath(self.geoid),
        }
        if self.bidx is not None:
            canonical["bidx"] = _integers("--bidx", [self.bidx], (1,))[0]
        if self.window is not None:
            usage = "--window COL ROW WIDTH HEIGHT"
            canonical["window"] = Window(*_integers(usage, self.window, (0, 0, 1, 1)))
        if self.bounds is not None:
            canonical["bounds"] = _bounds(self.bounds)
        for name, value in canonical.items():
            object.__setattr__(self, name, value)
        self._check_together()

    @property
    def nodata_value(self) -> float | None:
        """The stored value that `nodata` declares invalid. NaN always is."""
        return self.nodata if isinstance(self.nodata, float) else None

    def _check_together(self) -> None:
        if max(self.looks) > MAX_LOOKS:
            raise UsageError(f"--looks is at most {MAX_LOOKS} on each axis, not {self.looks}")
        if self.bidx and self.pol:
            raise UsageError("--bidx and --pol both choose the band; give one of them")
        if (self.geoid or self.dem_datum) and not self.dem:
            raise UsageError("--geoid and --dem-datum describe a DEM; give it with --dem")
        if self.dem and self.dem_datum != (None if self.geoid else "ellipsoid"):
            raise UsageError(
                f"the height datum of {self.dem} is never assumed: pass either --geoid FILE "
                "(heights above sea level, as in SRTM and Copernicus DEM) or --dem-datum ellipsoid"
            )


def _choice(option: str, value: str | None, choices: tuple[str, ...]) -> str | None:
    if value is None:
        return None
    for choice in choices:
        if str(value).strip().lower() == choice.lower():
            return choice
    raise UsageError(f"{option} is one of {', '.join(choices)}, not {value!r}")


def _nodata(value: Any) -> float | str | None:
    if value is None:
        return None
    if str(value).strip().lower() in ("null", "none"):
        return "null"
    try:
        return float(value) if math.isfinite(float(value)) else "nan"
    except (TypeError, ValueError):
        raise UsageError(f"--nodata is a number, nan or null, not {value!r}") from None


def _words(value: Any) -> tuple[str, ...]:
    """The distinct words in "vv+vh", ["IW1,IW2", "iw3"] and the like, in capitals."""
    if value is None:
        return ()
    listed = isinstance(value, Iterable) and not isinstance(value, str)
    text = " ".join(map(str, value)) if listed else str(value)
    return tuple(dict.fromkeys(re.findall(r"[^\s,+]+", text.upper())))


def _bursts(value: Any) -> tuple[int, ...]:
    chosen: set[int] = set()
    for word in _words(value):
        match = re.fullmatch(r"([1-9]\d{0,3})(?:[-:]([1-9]\d{0,3}))?", word)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise UsageError(f"--burst is a number from 1, or a range such as 3-5, not {word!r}")
        chosen.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    if chosen and len(chosen) <= max(chosen) - min(chosen):
        raise UsageError(f"--burst takes consecutive bursts, not {sorted(chosen)}")
    return tuple(sorted(chosen))


def _integers(usage: str, values: Any, least: tuple[int, ...]) -> tuple[int, ...]:
    try:
        numbers = tuple(map(operator.index, values))
    except TypeError:
        numbers = ()
    if len(numbers) != len(least) or any(map(operator.lt, numbers, least)):
        floor = " ".join(map(str, least))
        raise UsageError(f"{usage} takes whole numbers of at least {floor}, not {values}")
    return numbers


def _bounds(values: Any) -> tuple[float, ...]:
    try:
        west, south, east, north = map(float, values)
    except (TypeError, ValueError):
        west = south = east = north = math.nan
    if not (abs(west) <= 360 and abs(east) <= 360 and west != east and -90 <= south < north <= 90):
        raise UsageError(f"--bounds is WEST SOUTH EAST NORTH in degrees, not {values}")
    return west, south, east, north
