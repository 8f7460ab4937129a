"""What the annotation of one image says, checked as it is read."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from sar_edges.scenes.safe_xml import number, numbers, reporting_damage, text
from sar_edges.scenes.scene import MAX_COLUMNS, MAX_ROWS, parse_time
from sar_edges.speckle import Speckle, Spectrum

LIGHT_SPEED = 299_792_458.0
_IMAGE = "imageAnnotation/imageInformation/"
_PRODUCT = "generalAnnotation/productInformation/"
_LOOK_WORTH = 0.88  # looks overlap: five make the specified 4.4, and three 2.7
_MAX_GRID = 1000, 100  # real ones have 21 columns, and tens of rows
_DAY = 86400.0


class Burst(NamedTuple):
    """Times here and below are seconds from the annotation's `start`."""

    time: float
    first_valid: np.ndarray  # for each line
    stop_valid: np.ndarray  # one past the last; 0 where the line is invalid


class GridPoints(NamedTuple):
    """The geolocation grid; each field is shaped (rows, columns) of points."""

    time: np.ndarray
    range_time: np.ndarray
    line: np.ndarray
    pixel: np.ndarray
    lon: np.ndarray
    lat: np.ndarray
    height: np.ndarray
    incidence: np.ndarray


@dataclass(frozen=True)
class Annotation:
    name: str
    root: Element  # for what only --dem needs
    title: str  # "S1A IW SLC"
    is_complex: bool
    direction: str
    shape: tuple[int, int]
    start: datetime
    end: datetime
    line_interval: float
    range_time: float  # two-way, to the first sample
    sampling_rate: float
    pixel_spacing: tuple[float, float]  # in slant range for an SLC
    bursts: list[Burst]
    grid: GridPoints
    merges: dict[str, np.ndarray]  # a GRD's sub-swaths: (first line, first sample, last sample)

    def seconds(self, element: Element, path: str) -> float:
        """A time in the annotation, from `start`."""
        return _seconds(element, path, self.start)

    def incidence_sine(self, col: float) -> float:
        return float(np.sin(np.radians(np.interp(col, self.grid.pixel[0], self.grid.incidence[0]))))

    def speckle(self, swath: str, col: float) -> Speckle | None:
        """The speckle of a sub-swath near a column, if the processor's filters are annotated."""
        listed = self.root.iterfind("imageAnnotation/processingInformation/*/swathProcParams")
        found = next((each for each in listed if each.findtext("swath") == swath), None)
        if found is None:
            return None
        range_rate = self.sampling_rate
        if not self.is_complex:
            range_rate = LIGHT_SPEED / (2 * self.pixel_spacing[1] * self.incidence_sine(col))
        looks, correlations = 1.0, []
        with reporting_damage(self.name):
            for axis, rate in (("azimuth", 1 / self.line_interval), ("range", range_rate)):
                prefix = f"{axis}Processing/"
                band = "processingBandwidth" if self.is_complex else "lookBandwidth"
                share = number(found, prefix + band, rate / 100, rate * 100) / rate
                hamming = found.findtext(prefix + "windowType") == "Hamming"
                taper = number(found, prefix + "windowCoefficient", 0.25, 1) if hamming else 1.0
                correlations.append(Spectrum(share, taper).correlation())
                looks *= number(found, prefix + "numberOfLooks", 1, 1000)
        return Speckle(max(1.0, _LOOK_WORTH * looks), *correlations)


def parse_annotation(name: str, root: Element) -> Annotation:
    """Read a product annotation, or say what is wrong with it."""
    with reporting_damage(name):
        start = _time(root, _IMAGE + "productFirstLineUtcTime")
        shape = (
            int(number(root, _IMAGE + "numberOfLines", 1, MAX_ROWS)),
            int(number(root, _IMAGE + "numberOfSamples", 1, MAX_COLUMNS)),
        )
        header = [text(root, f"adsHeader/{key}") for key in ("missionId", "mode", "productType")]
        return Annotation(
            name=name,
            root=root,
            title=" ".join(header),
            is_complex=header[2] == "SLC",
            direction=(root.findtext(_PRODUCT + "pass") or "").lower(),
            shape=shape,
            start=start,
            end=_time(root, _IMAGE + "productLastLineUtcTime"),
            line_interval=number(root, _IMAGE + "azimuthTimeInterval", 1e-5, 1),
            range_time=number(root, _IMAGE + "slantRangeTime", 1e-4, 0.1),
            sampling_rate=number(root, _PRODUCT + "rangeSamplingRate", 1e5, 1e10),
            pixel_spacing=(
                number(root, _IMAGE + "azimuthPixelSpacing", 0.01, 1e4),
                number(root, _IMAGE + "rangePixelSpacing", 0.01, 1e4),
            ),
            bursts=_bursts(root, start, shape),
            grid=_grid(root, start),
            merges=_merges(root, shape),
        )


def _time(element: Element, path: str) -> datetime:
    time = parse_time(text(element, path))
    if time is None:
        raise ValueError(f"{path} is not a time")
    return time


def _seconds(element: Element, path: str, start: datetime) -> float:
    seconds = (_time(element, path) - start).total_seconds()
    if abs(seconds) > _DAY:
        raise ValueError(f"a {path} lies more than a day from the first line")
    return seconds


def _bursts(root: Element, start: datetime, shape: tuple[int, int]) -> list[Burst]:
    listed = root.findall("swathTiming/burstList/burst")
    if not listed:
        return []
    lines = int(number(root, "swathTiming/linesPerBurst", 1, MAX_ROWS))
    if lines * len(listed) > shape[0]:
        raise ValueError(f"{len(listed)} bursts of {lines} lines exceed its {shape[0]} lines")
    bursts = []
    for burst in listed:
        first, last = (
            numbers(burst, f"{which}ValidSample", -1, MAX_COLUMNS).astype(int)
            for which in ("first", "last")
        )
        if not len(first) == len(last) == lines:
            raise ValueError(f"a burst's valid samples are not listed for its {lines} lines")
        stop = np.where(first < 0, 0, np.minimum(last + 1, shape[1]))
        bursts.append(Burst(_seconds(burst, "azimuthTime", start), first.clip(0), stop))
    if (np.diff([burst.time for burst in bursts]) <= 0).any():
        raise ValueError("its bursts are not in order of time")
    return bursts


def _grid(root: Element, start: datetime) -> GridPoints:
    bounds = {
        "slantRangeTime": (1e-4, 0.1), "line": (-MAX_ROWS, MAX_ROWS),
        "pixel": (-MAX_COLUMNS, MAX_COLUMNS), "longitude": (-360, 360), "latitude": (-90, 90),
        "height": (-2e4, 2e4), "incidenceAngle": (1, 89),
    }  # fmt: skip
    points = root.iterfind("geolocationGrid/geolocationGridPointList/geolocationGridPoint")
    table = np.array(
        [
            [_seconds(point, "azimuthTime", start), *(number(point, k, *bounds[k]) for k in bounds)]
            for point in points
        ]
    ).reshape(-1, 8)
    lines, pixels = np.unique(table[:, 2]), np.unique(table[:, 3])
    distinct = len(np.unique(table[:, 2:4], axis=0))
    if min(len(lines), len(pixels)) < 2 or not len(lines) * len(pixels) == len(table) == distinct:
        raise ValueError("its geolocation grid is incomplete")
    if len(lines) > _MAX_GRID[0] or len(pixels) > _MAX_GRID[1]:
        raise ValueError("its geolocation grid exceeds {} × {} points".format(*_MAX_GRID))
    table = table[np.lexsort((table[:, 3], table[:, 2]))]
    grid = GridPoints(*table.T.reshape(8, len(lines), len(pixels)))
    if (np.diff(grid.time, axis=0) <= 0).any():
        raise ValueError("its geolocation grid is not in order of time")
    return grid


def _merges(root: Element, shape: tuple[int, int]) -> dict[str, np.ndarray]:
    keys = ("firstAzimuthLine", "firstRangeSample", "lastRangeSample")
    merges = {}
    for merge in root.iterfind("swathMerging/swathMergeList/swathMerge"):
        listed = merge.iterfind("swathBoundsList/swathBounds")
        if bounds := sorted([number(each, key, 0, MAX_ROWS) for key in keys] for each in listed):
            most = (shape[0], shape[1] - 1, shape[1] - 1)
            merges[text(merge, "swath")] = np.minimum(bounds, most).astype(int)
    if len(merges) > 16:
        raise ValueError(f"it merges {len(merges)} sub-swaths")
    return dict(sorted(merges.items()))
