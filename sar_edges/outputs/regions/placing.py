"""Taking rings from pixels to the map."""

from collections.abc import Callable

import numpy as np

from sar_edges.outputs.regions.rings import Rings
from sar_edges.scenes.earth import unwrap

GREATEST_BEND = 0.02  # in pixels; far less than lies between two outlines, even for oblong pixels
SHORTEST_BENT = 4.0  # in pixels


def placed(rings: Rings, place: Callable[[np.ndarray], np.ndarray], degrees: bool) -> Rings:
    """The rings on the map, with more points wherever it bends a segment.

    Only a segment's two ends decide how it is halved, so neighbours still share their points.
    """
    pixels, points, starts = rings.points, place(rings.points), rings.starts
    doubtful = np.delete(np.arange(len(pixels)), starts[1:] - 1)
    while True:
        lengths = np.hypot(*(pixels[doubtful + 1] - pixels[doubtful]).T)
        doubtful, lengths = doubtful[lengths > SHORTEST_BENT], lengths[lengths > SHORTEST_BENT]
        if not len(doubtful):
            return rings._replace(points=points, starts=starts)
        halves = (pixels[doubtful] + pixels[doubtful + 1]) / 2
        middles = place(halves)
        back, on = points[doubtful] - middles, points[doubtful + 1] - middles
        if degrees:
            back[:, 0], on[:, 0] = unwrap(back[:, 0], 0), unwrap(on[:, 0], 0)
        bent = np.hypot(*(back + on).T) / 2 * lengths > GREATEST_BEND * np.hypot(*(on - back).T)
        after = doubtful[bent] + 1
        pixels = np.insert(pixels, after, halves[bent], axis=0)
        points = np.insert(points, after, middles[bent], axis=0)
        starts = starts + np.searchsorted(after, starts)
        added = after + np.arange(len(after))
        doubtful = np.column_stack([added - 1, added]).ravel()
