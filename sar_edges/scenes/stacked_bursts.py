"""Locating the TIFF of a Sentinel-1 SLC that has lost its annotation, and so is not debursted.

Its control points lie on the first line of each burst, and on the last line of the image. Bursts
overlap, so a burst runs on past the next row of points. Only the last shows by how much.
"""

from dataclasses import replace

import numpy as np

from sar_edges.scenes.earth import LONLAT, to_cartesian
from sar_edges.scenes.geolocation import Geolocation, Grid, geodetic_locator

_OVERRUN = (1.05, 1.25)  # a burst's length, over the distance to the next: 1.12 in IW and EW


def burst_by_burst(located: Geolocation) -> Geolocation:
    """The same control points, interpolated within each burst if they are those of such a TIFF."""
    table = np.array(sorted(located.points)).reshape(-1, 5)
    rows, cols = np.unique(table[:, 0]), np.unique(table[:, 1])
    if located.crs != LONLAT or len(rows) < 3 or len(rows) * len(cols) != len(table):
        return located
    places = to_cartesian(*table[:, 2:].T).reshape(len(rows), len(cols), 3)
    lines = np.diff(rows)
    # Along the track only: the points' heights move them across it.
    track = (places[-1] - places[0]).mean(axis=0)
    metres_per_line = np.diff(places, axis=0).mean(axis=1) @ track / lines
    overruns = metres_per_line[-1] / metres_per_line
    if np.ptp(lines) > 1.5 or not _OVERRUN[0] < overruns[:-1].min() <= overruns.max() < _OVERRUN[1]:
        return located
    debursted = np.append(0, np.cumsum(lines / overruns))
    grid = Grid(debursted, cols, places)

    def positions(at: np.ndarray, across: np.ndarray) -> np.ndarray:
        burst = (np.searchsorted(rows, at, "right") - 1).clip(0, len(lines) - 1)
        return grid(debursted[burst] + at - rows[burst], across)

    locate = geodetic_locator(positions, table[0, 2])
    return replace(located, locate=locate, method="ground control points, burst by burst")
