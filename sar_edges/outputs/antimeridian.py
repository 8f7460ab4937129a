"""Cutting lines where they cross 180° of longitude."""

from itertools import pairwise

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
