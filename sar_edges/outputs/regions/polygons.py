"""Regions as polygons on the map, with their attributes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import shapely

from sar_edges.outputs.antimeridian import split_polygon
from sar_edges.outputs.destination import Destination
from sar_edges.outputs.features import Features, FeatureTable, Layer, features_crs, open_features
from sar_edges.outputs.map_grid import MapGrid
from sar_edges.outputs.projection import in_degrees, layer_crs, locate, located, on_earth, project
from sar_edges.outputs.regions.placing import placed
from sar_edges.outputs.regions.resampling import resampled
from sar_edges.outputs.regions.rings import LONGEST_SEGMENT, Outlines, Rings
from sar_edges.outputs.workers import InOrder, Workers
from sar_edges.partition import Partition, Runs
from sar_edges.scenes import Scene
from sar_edges.scenes.earth import LONLAT, wrap

_LONGITUDE_STEP = 2.0**-40  # multiples of it stay exactly the same when moved by 360° and back


class PolygonMaker:
    """Makes a scene's polygons in a CRS; without one, in the scene's own units."""

    def __init__(self, scene: Scene, crs: str | None) -> None:
        self._scene, self._crs, location = scene, crs, scene.geolocation
        self._source = location.crs if location else None
        # Terrain can fold the image over itself, so there the regions are traced on a map grid.
        self._grid = MapGrid(scene, "utm") if location and location.follows_terrain else None
        self._degrees = crs is not None and on_earth(crs) and in_degrees(crs)
        self._cuts = self._degrees or (crs != self._source and _is_torn(scene, crs))
        in_parts = self._grid is not None or (self._cuts and _spans_antimeridian(scene))
        levels = [f"mean_db_{channel + 1}" for channel in range(scene.channels)]
        self._levels = levels if scene.channels > 1 else ["mean_db"]
        fields = {"label": int, "area_m2": float, "pixels": int}
        fields |= dict.fromkeys([*self._levels, "strength"], float)
        self.layer = Layer("regions", "MultiPolygon" if in_parts else "Polygon", fields)

    def make(
        self,
        partition: Partition,
        workers: Workers,
        store: Callable[[Any], None],
        encode: Callable[[Features], Any] = lambda features: features,
    ) -> None:
        """Encode batches of polygons in the workers' threads, and store them in order of label."""
        runs = partition.runs
        if self._grid:
            bands = resampled(runs, self._grid, True, workers)
            runs = Runs.stacked([Runs.of(band) for band in bands])
        outlines, tasks = Outlines(runs, LONGEST_SEGMENT), InOrder(workers, store, workers.threads)
        for batch in outlines.batches():
            tasks.submit(
                lambda runs: encode(self._features(partition, outlines.trace(runs))), batch
            )
        tasks.finish()

    def _features(self, partition: Partition, rings: Rings) -> Features:
        if self._cuts:
            geographic = self._crs if self._degrees else LONLAT
            shapes, labels = _cut_polygons(self._on_map(rings, geographic))
            shapes = shapely.transform(shapes, lambda xy: project(xy, geographic, self._crs))
        else:
            shapes, labels = _polygons(self._on_map(rings, self._crs))
        shapes = shapely.orient_polygons(shapes)
        if self.layer.geometry_type == "MultiPolygon":
            labels, owners = np.unique(labels, return_inverse=True)
            shapes = shapely.multipolygons(shapes, indices=owners)
        rows = labels - 1
        columns = {
            "label": labels.astype(np.int64),
            "area_m2": partition.area[rows],
            "pixels": partition.pixels[rows],
            **dict(zip(self._levels, partition.db[rows].T, strict=True)),
            "strength": partition.strength[rows],
        }
        return Features(shapes, columns)

    def _on_map(self, rings: Rings, crs: str | None) -> Rings:
        def place(pixels: np.ndarray) -> np.ndarray:
            if self._grid:
                points = np.column_stack(self._grid.transform @ tuple(pixels.T))
                return project(points, self._grid.crs, crs)
            return project(locate(self._scene, pixels), self._source, crs)

        return placed(rings, place, degrees=self._cuts)


class PolygonFile:
    """A GeoPackage or a GeoJSON file."""

    def __init__(self, destination: Destination) -> None:
        self._workers, scene = destination.workers, destination.scene
        self._maker = PolygonMaker(scene, features_crs(destination))
        self._file = open_features(destination, self._maker.layer)

    def write(self, partition: Partition) -> None:
        self._maker.make(partition, self._workers, self._file.store, self._file.encode)
        self._file.finish()


def polygon_table(scene: Scene, partition: Partition, crs: str | None = None) -> FeatureTable:
    """The polygons that a GeoPackage would hold."""
    crs = layer_crs(scene, crs)
    batches: list[Features] = []
    maker = PolygonMaker(scene, crs)
    maker.make(partition, Workers(), batches.append)
    return FeatureTable(maker.layer, crs, batches)


def _polygons(rings: Rings) -> tuple[np.ndarray, np.ndarray]:
    """A polygon for each connected part, and its label."""
    shells = np.flatnonzero(np.diff(rings.parts, prepend=0))
    offsets = rings.starts, np.r_[shells, len(rings.parts)]
    shapes = shapely.from_ragged_array(shapely.GeometryType.POLYGON, rings.points, offsets)
    return shapes, rings.labels[shells]


def _cut_polygons(rings: Rings) -> tuple[np.ndarray, np.ndarray]:
    """The same within -180..180 of longitude, in more parts where they cross."""
    lon = wrap(np.round(rings.points[:, 0] / _LONGITUDE_STEP) * _LONGITUDE_STEP)
    shapes, labels = _polygons(rings._replace(points=np.column_stack([lon, rings.points[:, 1]])))
    west, _, east, _ = shapely.bounds(shapes).T
    crossing = east - west > 180
    parts = [shapes[~crossing], *map(_cut, shapes[crossing])]
    counts = [len(each) for each in parts[1:]]
    labels = np.r_[labels[~crossing], np.repeat(labels[crossing], counts)]
    order = np.argsort(labels, kind="stable")
    return np.concatenate(parts)[order], labels[order]


def _cut(polygon: shapely.Polygon) -> np.ndarray:
    shell, *holes = map(_enclosed, shapely.get_rings(polygon))
    return shapely.get_parts(shell - shapely.union_all(holes) if holes else shell)


def _enclosed(ring: shapely.LinearRing) -> shapely.Geometry:
    """What a ring of longitudes and latitudes encloses, which may be a pole."""
    points = shapely.get_coordinates(ring)
    jumps = np.round(np.diff(points[:, 0]) / 360)
    if not jumps.any():
        return shapely.Polygon(ring)
    start = np.abs(points[:-1, 1]).argmax()  # from there the way to the pole is clear
    points = np.vstack([points[start:-1], points[: start + 1]])
    points[1:, 0] -= 360 * np.cumsum(np.roll(jumps, -start))
    if jumps.sum():
        pole = np.copysign(90, points[0, 1])
        points = np.vstack([points, (points[-1, 0], pole), (points[0, 0], pole)])
    return shapely.union_all(split_polygon(shapely.Polygon(points)))


def _spans_antimeridian(scene: Scene) -> bool:
    lon, _ = located(scene, "--crs").footprint(scene.window, steps=64)
    slack = 0.01 * np.ptp(lon)  # for the outline between its points
    return bool((lon.min() - slack + 180) // 360 != (lon.max() + slack + 180) // 360)


def _is_torn(scene: Scene, crs: str | None) -> bool:
    """Whether the scene spans the antimeridian, and a projected map ends there."""
    if not _spans_antimeridian(scene):
        return False
    latitude = located(scene, "--crs").footprint(scene.window)[1].mean()
    sides = project(np.array([(180 - 1e-6, latitude), (1e-6 - 180, latitude)]), LONLAT, crs)
    return bool(np.abs(sides[0] - sides[1]).max() > 1000)
