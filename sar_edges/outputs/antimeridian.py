"""Cutting lines and polygons where they cross 180° of longitude."""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from sar_edges.outputs.polylines import Polylines
from sar_edges.scenes.earth import unwrap, wrap


def split_lines(lines: Polylines) -> tuple[Polylines, np.ndarray]:
    """Lines of longitudes and latitudes within -180..180, and the line that each was part of."""
    lines = Polylines(np.column_stack([wrap(lines.points[:, 0]), lines.points[:, 1]]), lines.starts)
    crosses = lines.total(np.abs(np.diff(lines.points[:, 0])) > 180) > 0
    if not crosses.any():
        return lines, np.arange(len(lines))
    whole, parts, origins = lines.select(~crosses), [], np.flatnonzero(~crosses).tolist()
    for line in np.flatnonzero(crosses).tolist():
        for part in _cut(lines.points[lines.starts[line] : lines.starts[line + 1]]):
            parts.append(part)
            origins.append(line)
    starts = np.r_[whole.starts, len(whole.points) + np.cumsum([len(p) for p in parts], dtype=int)]
    return Polylines(np.vstack([whole.points, *parts]), starts), np.array(origins, int)


def split_polygon(polygon: Any) -> list[Any]:
    """The parts within -180..180 of a shapely polygon whose longitudes run on without a jump."""
    import shapely
    from shapely.affinity import translate

    west, _, east, _ = polygon.bounds
    turns = range(math.floor((west + 180) / 360), math.ceil((east + 180) / 360))
    world = shapely.box(-180, -90, 180, 90)
    parts = shapely.get_parts([translate(polygon, -360 * turn) & world for turn in turns])
    return [part for part in parts if part.area]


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
