"""From strips to lines on the map: traced, simplified, measured, and cut at the antimeridian."""

from abc import ABC, abstractmethod
from dataclasses import replace
from itertools import pairwise

import numpy as np

from sar_edges.outputs.polylines import Polylines
from sar_edges.outputs.projection import in_degrees, locate, on_earth, project
from sar_edges.outputs.tracing import Tracer
from sar_edges.outputs.writer import Job
from sar_edges.scenes.earth import LONLAT, to_cartesian, unwrap, wrap
from sar_edges.strip import Strip

TOLERANCE = 0.5  # pixels
LONGEST_SEGMENT = 256  # pixels; what is straight in the image is not quite so on the map


class LineEncoder(ABC):
    """Hands batches of lines in `crs` to `store`. Without a CRS they are in the scene's units."""

    def __init__(self, job: Job, crs: str | None) -> None:
        self._scene, self._crs, self._min_length = job.scene, crs, job.options.min_length
        location = job.scene.geolocation
        self._source = location.crs if location else None
        self._on_earth = on_earth(self._source)
        self._on_terrain = location is not None and location.follows_terrain
        self._degrees = crs is not None and self._on_earth and in_degrees(crs)
        self._tracer = Tracer(job.scene.window.shape, self._place)

    @abstractmethod
    def store(self, lines: Polylines, metres: np.ndarray) -> None:
        """Write some lines. Their lengths are NaN if the size of a pixel is unknown."""

    def add(self, strip: Strip) -> None:
        self._tracer.add(strip.edges)

    def _place(self, chains: Polylines) -> None:
        lines, lengths = self._on_the_earth(chains) if self._on_earth else self._on_a_plane(chains)
        wanted = lengths >= self._min_length
        if wanted.any():
            known = self._on_earth or self._scene.spacing
            self.store(lines.select(wanted), lengths[wanted] * (1 if known else np.nan))

    def _on_a_plane(self, chains: Polylines) -> tuple[Polylines, np.ndarray]:
        lines = chains.simplified(chains.points, TOLERANCE, LONGEST_SEGMENT)
        lengths = _lengths(lines, lines.points * (self._scene.spacing or (1, 1))[::-1])
        return replace(lines, points=locate(self._scene, lines.points)), lengths

    def _on_the_earth(self, chains: Polylines) -> tuple[Polylines, np.ndarray]:
        lines = self._simplified(chains)
        geographic = self._crs if self._degrees else LONLAT
        lonlat = replace(lines, points=project(lines.points, self._source, geographic))
        if self._degrees or self._crs != self._source:
            lonlat = split_at_antimeridian(lonlat)
            lines = replace(lonlat, points=project(lonlat.points, geographic, self._crs))
        return lines, _lengths(lonlat, _cartesian(lonlat.points))

    def _simplified(self, chains: Polylines) -> Polylines:
        """Simplified lines in the scene's CRS."""
        if not (self._on_terrain and self._scene.spacing):
            lines = chains.simplified(chains.points, TOLERANCE, LONGEST_SEGMENT)
            return replace(lines, points=locate(self._scene, lines.points))
        # Terrain bends straight chains, so every pixel is placed and they are simplified there.
        lines = replace(chains, points=locate(self._scene, chains.points))
        plane = _tangent_plane(project(lines.points, self._source, LONLAT))
        return lines.simplified(plane, TOLERANCE * min(self._scene.spacing), LONGEST_SEGMENT)


def split_at_antimeridian(lines: Polylines) -> Polylines:
    """Lines of longitudes and latitudes, brought into -180..180 and cut where they cross."""
    lines = replace(lines, points=np.column_stack([wrap(lines.points[:, 0]), lines.points[:, 1]]))
    crosses = lines.total(np.abs(np.diff(lines.points[:, 0])) > 180) > 0
    if not crosses.any():
        return lines
    whole, crossing = lines.select(~crosses), lines.select(crosses)
    parts, strengths = [], []
    for (start, stop), strength in zip(pairwise(crossing.starts), crossing.strength, strict=True):
        for part in _cut(crossing.points[start:stop]):
            parts.append(part)
            strengths.append(strength)
    starts = np.r_[whole.starts, len(whole.points) + np.cumsum([len(part) for part in parts])]
    return Polylines(np.vstack([whole.points, *parts]), starts, np.r_[whole.strength, strengths])


def _cut(points: np.ndarray) -> list[np.ndarray]:
    parts = [[tuple(points[0])]]
    for (lon, lat), (next_lon, next_lat) in pairwise(points):
        if abs(next_lon - lon) > 180:
            edge, step = np.copysign(180.0, lon), unwrap(next_lon, lon) - lon
            crossing = lat + (next_lat - lat) * ((edge - lon) / step if step else 0)
            parts[-1].append((edge, crossing))
            parts.append([(-edge, crossing)])
        parts[-1].append((next_lon, next_lat))
    # A vertex right on the antimeridian leaves repeated points.
    arrays = [np.array(part) for part in parts]
    arrays = [part[np.r_[True, (np.abs(np.diff(part, axis=0)) > 1e-12).any(1)]] for part in arrays]
    return [part for part in arrays if len(part) > 1]


def _lengths(lines: Polylines, positions: np.ndarray) -> np.ndarray:
    steps = np.diff(positions, axis=0)
    return lines.total(np.sqrt(np.einsum("ij,ij->i", steps, steps)))


def _cartesian(lonlat: np.ndarray) -> np.ndarray:
    return to_cartesian(lonlat[:, 0], lonlat[:, 1], 0.0)


def _tangent_plane(lonlat: np.ndarray) -> np.ndarray:
    """Metres along two level axes at the first point."""
    positions = _cartesian(lonlat)
    level_axes = np.linalg.svd(positions[:1])[2][1:]
    return (positions - positions[0]) @ level_axes.T
