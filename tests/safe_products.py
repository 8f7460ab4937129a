"""Synthetic Sentinel-1 products of any size, with a consistent orbit, grid and bursts.

    layout = Layout(swaths=("IW1", "IW2"), bursts=3, lines=200, samples=900)
    write_product(folder / "product.zip", layout, ground=lambda rows, cols: 100.0)

A full-size swath is `Layout(bursts=9, lines=1500, samples=21600)`. Files are written in blocks.
"""

import shutil
import zipfile
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import rasterio
from scipy.ndimage import convolve1d

from sar_edges.scenes.earth import to_cartesian, to_geodetic

START = datetime(2023, 9, 4, 6, 37, 30, 213065)
LINE_INTERVAL, SAMPLING_RATE, NEAR_TIME = 2.0555563e-3, 64345238.13, 5.33e-3
LIGHT_SPEED, ORBIT_RADIUS, ORBIT_RATE = 299792458.0, 7.07e6, 2 * np.pi / 5925
BLANK_LINES, BLANK_SAMPLES = 8, 24  # invalid at each end of a burst, and of a line
BURST_OVERLAP, SWATH_OVERLAP, SWATH_DELAY = 48, 208, 37  # lines, samples, lines
GROUND_TO_SLANT = (NEAR_TIME * LIGHT_SPEED / 2, 0.505, 5.3e-7)


@dataclass(frozen=True)
class Layout:
    """An IW SLC by default. With no bursts it is stripmap; `grd` merges the sub-swaths."""

    swaths: tuple[str, ...] = ("IW1",)
    pols: tuple[str, ...] = ("VV",)
    bursts: int = 3
    lines: int = 160  # of a burst, or of an image without bursts
    samples: int = 600  # of a sub-swath
    grd: bool = False
    version: str = "003.61"
    lon: float = 12.0  # roughly, of the first pixel
    lat: float = 45.0
    height: float = 0.0  # of the geolocation grid

    @property
    def images(self):
        return (self.swaths[0][:2],) if self.grd else self.swaths

    @property
    def stored_shape(self):
        if self.grd:
            return self.lines, self.samples * len(self.swaths)
        return self.lines * max(self.bursts, 1), self.samples

    @property
    def burst_rows(self):
        """Where each burst starts once debursted. As in real products, the step varies."""
        count = 0 if self.grd else self.bursts
        return [k * (self.lines - BURST_OVERLAP) + k // 2 for k in range(count)]

    def origin(self, image):
        """The row and column of an image on the grid of the whole product."""
        index = self.images.index(image)
        return index * SWATH_DELAY, index * (self.samples - SWATH_OVERLAP)

    def rows(self, image, lines):
        """The grid's rows for lines of a TIFF."""
        starts = np.array(self.burst_rows or [0])
        return self.origin(image)[0] + starts[lines // self.lines] + lines % self.lines

    def slant_range(self, cols):
        if self.grd:
            return np.polynomial.polynomial.polyval(10.0 * cols, GROUND_TO_SLANT)
        return (NEAR_TIME + cols / SAMPLING_RATE) * LIGHT_SPEED / 2

    def state(self, time):
        """Position and velocity on a circle that heads north, to the west of the scene."""
        below = np.radians(self.lat) + ORBIT_RATE * np.asarray(time)[..., None]
        lon = np.radians(self.lon - 3.4 / np.cos(np.radians(self.lat)))
        out, north = np.array([np.cos(lon), np.sin(lon), 0]), np.array([0, 0, 1])
        position = ORBIT_RADIUS * (np.cos(below) * out + np.sin(below) * north)
        return position, ORBIT_RADIUS * ORBIT_RATE * (np.cos(below) * north - np.sin(below) * out)

    def pixel_of(self, lon, lat, height):
        """The grid's row and column that image a place, counted from the first pixel's centre."""
        place, time = to_cartesian(lon, lat, height), np.zeros(np.shape(lon))
        for _ in range(12):
            position, velocity = self.state(time)
            time = time + ((place - position) * velocity).sum(-1) / (0.9 * (velocity**2).sum(-1))
        cols = np.arange(-20000, 100000, 10.0)
        reach = np.linalg.norm(place - position, axis=-1)
        return time / LINE_INTERVAL, np.interp(reach, self.slant_range(cols), cols)

    def place_of(self, rows, cols):
        """The longitude and latitude of pixel centres, at the grid's height."""
        position, velocity = self.state(np.asarray(rows) * LINE_INTERVAL)
        up, east = position / ORBIT_RADIUS, np.cross(velocity, position)
        east /= np.linalg.norm(east, axis=-1, keepdims=True)
        reach = self.slant_range(np.asarray(cols, float))[..., None]
        drop = np.full_like(reach, 7e5)
        for _ in range(30):
            lon, lat, height = to_geodetic(
                position - drop * up + np.sqrt(reach**2 - drop**2) * east
            )
            drop = drop + 0.9 * (height - self.height)[..., None]
        return lon, lat


def write_product(path, layout=None, ground=None, gains=None, speckle=True, seed=0):
    """Write a .SAFE folder or a deflated .zip, and return its path.

    `ground(rows, cols)` is the mean amplitude on the whole product's grid. `gains` maps a
    sub-swath or a polarisation to a factor on it. Invalid margins are filled with bright junk.
    """
    path, layout = Path(path), layout or Layout()
    safe = path.with_suffix(".SAFE")
    for folder in ("measurement", "annotation"):
        (safe / folder).mkdir(parents=True)
    rng, links = np.random.default_rng(seed), []
    for image in layout.images:
        for pol in layout.pols:
            kind = "grd" if layout.grd else "slc"
            stem = f"s1a-{image}-{kind}-{pol}-20230904t063730-050174-{len(links):03}".lower()
            (safe / f"annotation/{stem}.xml").write_text(annotation(layout, image, pol))
            pixels = _pixels(layout, image, pol, ground, gains or {}, rng if speckle else None)
            _write_tiff(safe / f"measurement/{stem}.tiff", layout, pixels)
            links += [f"./annotation/{stem}.xml", f"./measurement/{stem}.tiff"]
    (safe / "manifest.safe").write_text(
        '<XFDU xmlns:safe="http://www.esa.int/safe/sentinel-1.0">'
        f'<safe:software name="Sentinel-1 IPF" version="{layout.version}"/>'
        + "".join(f'<fileLocation href="{link}"/>' for link in links)
        + "</XFDU>"
    )
    if path.suffix == ".zip":
        zip_product(safe, path)
        shutil.rmtree(safe)
    return path


def zip_product(safe, path):
    """Zip a .SAFE folder as the archive does."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in sorted(safe.rglob("*")):
            archive.write(file, file.relative_to(safe.parent))
    return path


def _write_tiff(path, layout, blocks):
    height, width = layout.stored_shape
    dtype = "uint16" if layout.grd else "complex_int16"
    with rasterio.open(path, "w", "GTiff", width, height, 1, dtype=dtype, blockysize=1) as tiff:
        for top, block in blocks:
            tiff.write(block, 1, window=((top, top + len(block)), (0, width)))


def _pixels(layout, image, pol, ground, gains, rng):
    height, width = layout.stored_shape
    cols = np.arange(width) + layout.origin(image)[1]
    swath_gains = [gains.get(name, 1) for name in (layout.swaths if layout.grd else [image])]
    gain = gains.get(pol, 1) * np.repeat(swath_gains, layout.samples)
    for top in range(0, height, 500):
        lines = np.arange(top, min(top + 500, height))
        mean = ground(layout.rows(image, lines)[:, None], cols[None]) if ground else 100
        block = np.broadcast_to(mean * gain, (len(lines), width)).astype(np.float32)
        if rng and layout.grd:
            block *= np.sqrt(np.mean([abs(_speckle(rng, block.shape)) ** 2 for _ in range(5)], 0))
        elif rng:
            block = block * _speckle(rng, block.shape)
        if layout.burst_rows:
            line = lines % layout.lines
            block[(line < BLANK_LINES) | (line >= layout.lines - BLANK_LINES)] = 3000
            block[:, :BLANK_SAMPLES] = block[:, -BLANK_SAMPLES:] = 3000
        yield top, block.round().astype(np.uint16 if layout.grd else np.complex64)


def _speckle(rng, shape):
    """Complex speckle of unit power, correlated much as IW's is."""
    field = rng.standard_normal((*shape, 2), np.float32) * np.float32(0.5**0.5)
    for axis, side in enumerate((0.36, 0.23)):
        taps = np.array([side, 1, side])
        field = convolve1d(field, taps / np.linalg.norm(taps), axis, mode="wrap")
    return field.view(np.complex64)[..., 0]


def _xml(**children):
    """Nested elements; a list repeats its tag."""
    return "".join(
        f"<{tag}>{_xml(**each) if isinstance(each, dict) else each}</{tag}>"
        for tag, value in children.items()
        for each in (value if isinstance(value, list) else [value])
    )


def _time(row):
    return (START + timedelta(seconds=row * LINE_INTERVAL)).isoformat(timespec="microseconds")


def annotation(layout, image="IW1", pol="VV"):
    """The XML of one image: the part of ESA's schema that readers use."""
    (row, col), (height, width) = layout.origin(image), layout.stored_shape
    last_row = float(layout.rows(image, height - 1))
    information = {
        "productFirstLineUtcTime": _time(row),
        "productLastLineUtcTime": _time(last_row),
        "slantRangeTime": NEAR_TIME + col / SAMPLING_RATE,
        "rangePixelSpacing": 10 if layout.grd else 2.329562,
        "azimuthPixelSpacing": 13.9,
        "azimuthTimeInterval": LINE_INTERVAL,
        "numberOfSamples": width,
        "numberOfLines": height,
    }
    kind = "GRD" if layout.grd else "SLC"
    header = {"missionId": "S1A", "productType": kind, "polarisation": pol, "mode": image[:2]}
    conversion = {"gr0": 0, "grsrCoefficients": " ".join(map(str, GROUND_TO_SLANT))}
    conversions = [{"azimuthTime": _time(at), **conversion} for at in (row, last_row)]
    return _xml(
        product={
            "adsHeader": header | {"swath": image},
            "generalAnnotation": {
                "productInformation": {"pass": "Ascending", "rangeSamplingRate": SAMPLING_RATE},
                "orbitList": {"orbit": [_state(layout, time) for time in range(-60, 100, 10)]},
            },
            "imageAnnotation": {
                "imageInformation": information,
                "processingInformation": {"swathProcParamsList": _filters(layout, image)},
            },
            "swathTiming": {"linesPerBurst": layout.lines, "burstList": _bursts(layout, row)},
            "geolocationGrid": {"geolocationGridPointList": _grid(layout, image)},
            "coordinateConversion": {
                "coordinateConversionList": {"coordinateConversion": conversions * layout.grd}
            },
            "swathMerging": {"swathMergeList": {"swathMerge": _merges(layout) * layout.grd}},
        }
    )


def _state(layout, time):
    position, velocity = (dict(zip("xyz", vector, strict=True)) for vector in layout.state(time))
    return {"time": _time(time / LINE_INTERVAL), "position": position, "velocity": velocity}


def _filters(layout, image):
    def axis(window, bandwidth, looks=1):
        return {
            "windowType": "Hamming",
            "windowCoefficient": window,
            "processingBandwidth": bandwidth,
            "lookBandwidth": bandwidth / min(looks, 4),
            "numberOfLooks": looks,
        }

    both = {
        "rangeProcessing": axis(0.75, 56.5e6, 5 if layout.grd else 1),
        "azimuthProcessing": axis(0.7, 327),
    }
    names = layout.swaths if layout.grd else [image]
    return {"swathProcParams": [{"swath": name, **both} for name in names]}


def _bursts(layout, row):
    def listed(sample):
        blank = [-1] * BLANK_LINES
        return " ".join(map(str, blank + [sample] * (layout.lines - 2 * BLANK_LINES) + blank))

    valid = {
        "firstValidSample": listed(BLANK_SAMPLES),
        "lastValidSample": listed(layout.samples - BLANK_SAMPLES - 1),
    }
    return {"burst": [{"azimuthTime": _time(row + top), **valid} for top in layout.burst_rows]}


def _grid(layout, image):
    height, width = layout.stored_shape
    lines = [*range(0, height - 1, layout.lines if layout.burst_rows else 800), height - 1]
    lines, pixels = np.meshgrid(lines, np.linspace(0, width - 1, 21).astype(int), indexing="ij")
    rows, cols = layout.rows(image, lines), pixels + layout.origin(image)[1]
    columns = (
        each.ravel().tolist() for each in (lines, pixels, rows, cols, *layout.place_of(rows, cols))
    )
    points = [
        {
            "azimuthTime": _time(row),
            "slantRangeTime": 2 * layout.slant_range(col) / LIGHT_SPEED,
            "line": line,
            "pixel": pixel,
            "latitude": lat,
            "longitude": lon,
            "height": layout.height,
            "incidenceAngle": 31,
        }
        for line, pixel, row, col, lon, lat in zip(*columns, strict=True)
    ]
    return {"geolocationGridPoint": points}


def _merges(layout):
    def bounds(index):
        first = index * layout.samples
        last = first + layout.samples - 1
        return {"firstAzimuthLine": 0, "firstRangeSample": first, "lastRangeSample": last}

    return [
        {"swath": name, "swathBoundsList": {"swathBounds": bounds(index)}}
        for index, name in enumerate(layout.swaths)
    ]
