"""From lines of pixels to lines on the map: cut, measured, judged, simplified and placed."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from sar_edges.errors import UsageError
from sar_edges.outputs.antimeridian import split_lines
from sar_edges.outputs.chains import DEGREE, Chains
from sar_edges.outputs.features import Features, FeatureTable, Layer
from sar_edges.outputs.junctions import is_spur
from sar_edges.outputs.options import WriteOptions
from sar_edges.outputs.polarity import cut_at_turns, measure
from sar_edges.outputs.polylines import Polylines
from sar_edges.outputs.projection import (
    in_degrees,
    is_mirrored,
    layer_crs,
    locate,
    on_earth,
    project,
)
from sar_edges.outputs.tracing import Tracer
from sar_edges.outputs.workers import Workers
from sar_edges.scenes import Scene
from sar_edges.scenes.earth import LONLAT, to_cartesian
from sar_edges.strip import INVALID, NO_EDGE, Strip

FIELDS = ("length_m", "strength", "contrast_db", "left_db", "right_db")
LINES = Layer("edges", "LineString", dict.fromkeys(FIELDS, float))
TOLERANCE = 0.5  # pixels
LONGEST_SEGMENT = 256  # pixels; what is straight in the image is not quite so on the map


@dataclass(frozen=True)
class Lines:
    """A batch of lines that were kept."""

    chains: Chains
    placed: Polylines  # in the scene's CRS, with the brighter side on the left
    lonlat: Polylines | None  # the same in WGS 84, if the scene is on the Earth
    columns: dict[str, np.ndarray]


class LineMaker:
    """Makes the lines of one scene from batches of chains. Any thread may use it."""

    def __init__(self, scene: Scene, options: WriteOptions) -> None:
        self._scene, self._options = scene, options
        location = scene.geolocation
        self._crs = location.crs if location else None
        self._on_terrain = location is not None and location.follows_terrain
        self._mirrored = is_mirrored(scene)

    def checked(self, strip: Strip) -> Strip:
        """The strip, if it holds what the options need."""
        if strip.amplitude is None and self._options.min_contrast:
            raise UsageError("min_contrast needs strips that hold their amplitude")
        return strip

    def make(self, chains: Chains) -> Lines | None:
        """The lines, without spurs and those that the options drop; None if none is left."""
        chains = cut_at_turns(chains)
        strength, left, right = measure(chains)
        kept = ~is_spur(chains) & (np.nan_to_num(abs(left - right)) >= self._options.min_contrast)
        if not kept.any():
            return None
        chains, strength, left, right = chains.select(kept), strength[kept], left[kept], right[kept]
        columns = {
            "strength": strength,
            "contrast_db": np.abs(left - right),
            "left_db": np.maximum(left, right),
            "right_db": np.minimum(left, right),
        }
        placed = self._simplified(chains).reversed((left < right) != self._mirrored)
        if on_earth(self._crs):
            placed = placed if self._on_terrain else self._located(placed)
            lonlat = Polylines(project(placed.points, self._crs, LONLAT), placed.starts)
            lengths = columns["length_m"] = _metres(lonlat)
        else:
            spacing = self._scene.spacing
            lengths = _lengths(placed, placed.points * (spacing or (1, 1))[::-1])
            columns["length_m"] = lengths * (1 if spacing else np.nan)
            placed, lonlat = self._located(placed), None

        kept = lengths >= self._options.min_length
        if kept.all():
            return Lines(chains, placed, lonlat, columns)
        if not kept.any():
            return None
        columns = {name: column[kept] for name, column in columns.items()}
        return Lines(
            chains.select(kept), placed.select(kept), lonlat and lonlat.select(kept), columns
        )

    def features(self, lines: Lines, crs: str | None) -> Features:
        """The lines in a CRS, cut at the antimeridian unless the scene's own projection is kept."""
        if crs is None or lines.lonlat is None or (crs == self._crs and not in_degrees(crs)):
            return Features(lines.placed, lines.columns)
        geographic, whole = LONLAT, lines.lonlat
        if in_degrees(crs) and crs != LONLAT:
            geographic = crs
            whole = Polylines(project(lines.placed.points, self._crs, crs), whole.starts)
        parts, origins = split_lines(whole)
        columns = {name: column[origins] for name, column in lines.columns.items()}
        if len(parts) != len(whole):
            columns["length_m"] = _metres(parts)
        return Features(Polylines(project(parts.points, geographic, crs), parts.starts), columns)

    def _simplified(self, chains: Chains) -> Polylines:
        """Simplified lines in pixels, or on terrain in the scene's CRS. Junctions stay vertices."""
        lines = Polylines(chains.pixels[:, :2].astype(float) + 0.5, chains.starts)
        plane, tolerance = lines.points, TOLERANCE
        if self._on_terrain:  # it bends straight chains, so they are simplified on the ground
            lines = self._located(lines)
            if self._scene.spacing:
                plane = _tangent_plane(project(lines.points, self._crs, LONLAT))
                tolerance *= min(self._scene.spacing)
        return lines.simplified(plane, chains.pixels[:, DEGREE] > 2, tolerance, LONGEST_SEGMENT)

    def _located(self, lines: Polylines) -> Polylines:
        return Polylines(locate(self._scene, lines.points), lines.starts)


def line_table(scene: Scene, strips: Iterable[Strip], options: WriteOptions) -> FeatureTable:
    """The lines that a GeoPackage would hold, in memory."""
    maker, crs = LineMaker(scene, options), layer_crs(scene, options.crs)
    found = _all_lines(scene, strips, maker)
    return FeatureTable(LINES, crs, [maker.features(lines, crs) for lines in found])


def kept_edges(scene: Scene, strips: Iterable[Strip], options: WriteOptions) -> np.ndarray:
    """The edges that a raster would hold, in memory: only those on the lines that are kept."""
    strips = list(strips)
    edges = np.concatenate([strip.edges for strip in strips])
    if options.drops_lines:
        edges[edges != INVALID] = NO_EDGE
        for lines in _all_lines(scene, strips, LineMaker(scene, options)):
            cols, rows, values = lines.chains.pixels[:, :3].astype(np.intp).T
            edges[rows, cols] = values
    return edges


def _all_lines(scene: Scene, strips: Iterable[Strip], maker: LineMaker) -> list[Lines]:
    found: list[Lines] = []
    with closing(Workers.for_scene(scene.window.shape)) as workers:
        tracer = Tracer(scene, workers, maker.make, found.append)
        for strip in strips:
            tracer.add(maker.checked(strip))
        tracer.finish()
    return found


def _metres(lonlat: Polylines) -> np.ndarray:
    return _lengths(lonlat, _cartesian(lonlat.points))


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
