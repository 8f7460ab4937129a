"""Where Sentinel-1 pixels lie: by the annotated grid, or by range and Doppler on a DEM."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.polynomial import chebyshev, polynomial

from sar_edges.errors import InputError
from sar_edges.scenes.earth import LONLAT, to_cartesian, to_geodetic, unwrap
from sar_edges.scenes.geolocation import (
    ControlPoint,
    Geolocation,
    Grid,
    geodetic_locator,
    tabulated,
)
from sar_edges.scenes.safe_xml import number, numbers, reporting_damage
from sar_edges.scenes.sentinel1.annotation import LIGHT_SPEED, Annotation
from sar_edges.scenes.sentinel1.mosaic import Swath, overlaps
from sar_edges.scenes.terrain import HeightRaster

Positions = Callable[[np.ndarray, np.ndarray], np.ndarray]  # rows, cols -> Earth-centred (n, 3)
# From longitudes, latitudes and the indices of their pixels, to heights above the ellipsoid
Heights = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
_BATCH = 16384  # points solved at a time
_SEARCH = 0.04  # radians of look angle about the first guess: over 10 km of height each way
_SECANT_STEPS, _BISECTIONS = 8, 20
_TOLERANCE = 0.02  # metres of height


def by_grid(swaths: Sequence[Swath]) -> Geolocation:
    """Interpolate each sub-swath's grid by azimuth time."""
    grids = [_position_grid(swath) for swath in swaths]
    longitude = swaths[0].annotation.grid.lon[0, 0]
    points = []
    for swath, grid in zip(swaths, grids, strict=True):
        rows, cols = np.meshgrid(grid.rows, grid.cols, indexing="ij")
        known = swath.annotation.grid
        table = np.dstack([rows, cols, unwrap(known.lon, longitude), known.lat, known.height])
        points += [ControlPoint(*line) for line in table.reshape(-1, 5).tolist()]
    locate = tabulated(
        geodetic_locator(_joined(swaths, grids), longitude),
        np.concatenate([grid.rows for grid in grids]),
        np.concatenate([*(grid.cols for grid in grids), *overlaps(swaths)]),
    )
    return Geolocation(LONLAT, locate, "annotated grid, by azimuth time", points=tuple(points))


def by_range_doppler(
    swaths: Sequence[Swath], dem: HeightRaster, geoid: HeightRaster | None
) -> Geolocation:
    """Intersect each pixel's range circle with the terrain."""
    parts = [RangeDoppler(swath).on_terrain(dem, geoid) for swath in swaths]
    locate = geodetic_locator(_joined(swaths, parts), swaths[0].annotation.grid.lon[0, 0])
    return Geolocation(LONLAT, locate, "range–Doppler on a DEM", follows_terrain=True)


def _on_grid(swath: Swath, values: np.ndarray) -> Grid:
    """Values at the annotation's points, each of which is the centre of a sample."""
    annotation, points = swath.annotation, swath.annotation.grid
    # Stacked bursts repeat ground, so their line numbers say nothing; elsewhere they are exact.
    rows = (
        points.time.mean(1) / annotation.line_interval if annotation.bursts else points.line[:, 0]
    )
    return Grid(rows + swath.origin + 0.5, points.pixel[0] + swath.extent.col + 0.5, values)


def _position_grid(swath: Swath) -> Grid:
    points = swath.annotation.grid
    return _on_grid(swath, to_cartesian(points.lon, points.lat, points.height))


def _joined(swaths: Sequence[Swath], parts: Sequence[Positions]) -> Positions:
    """Fade across each overlap, since the grids of two sub-swaths assume different heights."""
    spans = [sorted(overlap) for overlap in overlaps(swaths)]

    def positions(rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        passed = [np.clip((cols - first) / max(stop - first, 1), 0, 1) for first, stop in spans]
        shares = -np.diff([np.ones_like(cols), *passed, np.zeros_like(cols)], axis=0)
        total = np.zeros((len(rows), 3))
        for part, share in zip(parts, shares, strict=True):
            used = np.flatnonzero(share)
            for start in range(0, len(used), _BATCH):
                some = used[start : start + _BATCH]
                total[some] += share[some, None] * part(rows[some], cols[some])
        return total

    return positions


class RangeDoppler:
    """The zero-Doppler geometry of one image."""

    def __init__(self, swath: Swath) -> None:
        self.swath, annotation = swath, swath.annotation
        self._guess = _position_grid(swath)
        self._time = _on_grid(swath, annotation.grid.time[..., None])
        with reporting_damage(annotation.name):
            self._orbit = _fit_orbit(annotation)
            self._conversions = None if annotation.is_complex else _conversions(annotation)

    def solve(self, rows: np.ndarray, cols: np.ndarray, heights: Heights) -> np.ndarray:
        """Earth-centred positions, by the secant method on the look angle.

        Where that strays, as on steep slopes, bisection takes over, which cannot fail.
        """
        time = self._time(rows, cols)[:, 0]
        sensor, velocity = np.split(self._orbit(time), 2)
        right = _unit(np.cross(velocity, sensor, axis=0))  # Sentinel-1 always looks to the right
        down = _unit(np.cross(velocity, right, axis=0))
        towards = self._guess(rows, cols).T - sensor
        level = (towards * right).sum(0), (towards * down).sum(0)
        reach, slant = self._slant_range(time, cols), np.sqrt(level[0] ** 2 + level[1] ** 2)
        # The circle is sensor + cos(turn) * ahead + sin(turn) * outward, near the guess at turn 0.
        ahead = (level[1] * down + level[0] * right) * (reach / slant)
        outward = (level[1] * right - level[0] * down) * (reach / slant)
        circle, slope = np.stack([sensor, ahead, outward]), reach * level[0] / slant

        found, active = np.empty((3, len(rows))), np.arange(len(rows))
        turn, low, high = np.repeat([[0.0], [-_SEARCH], [_SEARCH]], len(rows), axis=1)
        step, last_excess = np.zeros((2, len(rows)))
        for attempt in range(_SECANT_STEPS + _BISECTIONS):
            position = circle[0] + np.cos(turn) * circle[1] + np.sin(turn) * circle[2]
            lon, lat, height = to_geodetic(position.T)
            excess = height - heights(lon, lat, active)
            found[:, active] = position
            low, high = np.where(excess < 0, turn, low), np.where(excess < 0, high, turn)
            with np.errstate(divide="ignore", invalid="ignore"):
                secant = turn - excess / ((excess - last_excess) / step if attempt else slope)
            is_safe = (secant > low) & (secant < high) & (attempt < _SECANT_STEPS)
            step = np.where(is_safe, secant, 0.5 * np.add(low, high)) - turn
            going = np.flatnonzero(np.abs(excess) > _TOLERANCE)
            if not len(going):
                break
            circle, active = circle.take(going, axis=-1), active.take(going)
            turn, low, high, step, last_excess = np.take(
                [turn + step, low, high, step, excess], going, 1
            )
        return found.T

    def on_terrain(self, dem: HeightRaster, geoid: HeightRaster | None) -> Positions:
        """Positions on a DEM, or at the annotation's heights where it has none."""

        def positions(rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
            *place, annotated = to_geodetic(self._guess(rows, cols))
            datum = geoid.heights(*place) if geoid else np.zeros(len(rows))
            if geoid and (dem.covers(*place) & ~(geoid.covers(*place) & (abs(datum) < 200))).any():
                raise InputError(f"{geoid.path} is not a geoid that covers the scene")

            def heights(lon: np.ndarray, lat: np.ndarray, points: np.ndarray) -> np.ndarray:
                found = dem.heights(lon, lat) + datum[points]
                return np.where(np.isnan(found), annotated[points], found)

            found = self.solve(rows, cols, heights)
            off = np.flatnonzero(~dem.covers(*to_geodetic(found)[:2]))
            if len(off):
                found[off] = self.solve(rows[off], cols[off], lambda *at: annotated[off[at[2]]])
            return found

        return positions

    def _slant_range(self, time: np.ndarray, cols: np.ndarray) -> np.ndarray:
        annotation = self.swath.annotation
        samples = cols - self.swath.extent.col - 0.5
        if self._conversions is None:
            return (annotation.range_time + samples / annotation.sampling_rate) * LIGHT_SPEED / 2
        # The processor uses the nearest polynomial in time, without interpolating.
        times = self._conversions[:, 0]
        nearest = self._conversions[np.searchsorted((times[1:] + times[:-1]) / 2, time)]
        ground = samples * annotation.pixel_spacing[1] - nearest[:, 1]
        return polynomial.polyval(ground, nearest[:, 2:].T, tensor=False)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt((vectors * vectors).sum(0))


def _fit_orbit(annotation: Annotation) -> Callable[[np.ndarray], np.ndarray]:
    """Position and velocity, one above the other (6, n), as a function of time."""
    keys = [f"{vector}/{axis}" for vector in ("position", "velocity") for axis in "xyz"]
    states = np.array(
        [
            [annotation.seconds(state, "time"), *(number(state, key, -1e8, 1e8) for key in keys)]
            for state in annotation.root.iterfind("generalAnnotation/orbitList/orbit")
        ]
    ).reshape(-1, 7)
    first, last = annotation.grid.time.min(), annotation.grid.time.max()
    states = states[(states[:, 0] > first - 45) & (states[:, 0] < last + 45)]
    times = np.unique(states[:, 0])
    if len(times) < 4 or times[0] > first or times[-1] < last:
        raise ValueError("its orbit does not span the image")
    scale = np.abs(times).max()
    fit = chebyshev.chebfit(states[:, 0] / scale, states[:, 1:], min(len(times) - 1, 6))
    return lambda time: fit.T @ chebyshev.chebvander(time / scale, len(fit) - 1).T


def _conversions(annotation: Annotation) -> np.ndarray:
    """A GRD's polynomials from ground to slant range, as (time, origin, coefficients…)."""
    listed = annotation.root.iterfind("coordinateConversion/*/coordinateConversion")
    table = [
        [annotation.seconds(c, "azimuthTime"), number(c, "gr0"), *numbers(c, "grsrCoefficients")]
        for c in listed
    ]
    if len(table) < 2 or (np.diff(np.array(table)[:, 0]) <= 0).any():
        raise ValueError("its list of coordinate conversions is incomplete")
    return np.array(table)
