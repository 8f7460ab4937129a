"""Labels on a north-up map grid.

The outlines are placed on the map and filled there. That needs only the mapping from pixels to
the ground, and where terrain folds one region over another, each cell still gets one of the two.
"""

from collections.abc import Iterator

import numpy as np

from sar_edges.compiled import kernel
from sar_edges.outputs.drawing import row_crossings
from sar_edges.outputs.map_grid import MapGrid
from sar_edges.outputs.regions.placing import placed
from sar_edges.outputs.regions.rings import LONGEST_SEGMENT, Outlines
from sar_edges.outputs.workers import InOrder, Workers
from sar_edges.partition import LEFT_OUT, Runs

BAND_ROWS = 256
TERRAIN_SEGMENT = 4  # pixels; terrain bends a longer one in ways that its middle does not show

_Crossings = dict[int, np.ndarray]  # by band: the cell in it and the signed label, in 32 bits each


def resampled(
    runs: Runs, grid: MapGrid, on_terrain: bool, workers: Workers
) -> Iterator[np.ndarray]:
    """The rows of the grid, in bands. Cells in no region hold LEFT_OUT."""
    height, width = grid.shape
    outlines = Outlines(runs, TERRAIN_SEGMENT if on_terrain else LONGEST_SEGMENT)

    def cross(batch: np.ndarray) -> _Crossings:
        rings = placed(outlines.trace(batch), grid.place, degrees=False)
        firsts = np.delete(np.arange(len(rings.points)), rings.starts[1:] - 1)
        down = rings.points[firsts, 1] < rings.points[firsts + 1, 1]
        signed = np.repeat(rings.labels, np.diff(rings.starts) - 1) * np.where(down, 1, -1)
        # Always from the upper end, so that two neighbours round a shared segment alike.
        upper, lower = rings.points[firsts + ~down], rings.points[firsts + down]
        segment, rows, cols = row_crossings(upper, lower, width)
        bands, rows = np.divmod(rows.astype(np.int64), BAND_ROWS)
        packed = (rows * width + cols.astype(np.int64) << 32) + (signed[segment] & 0xFFFFFFFF)
        order = np.argsort(bands, kind="stable")
        names, starts = np.unique(bands[order], return_index=True)
        return dict(zip(names.tolist(), np.split(packed[order], starts)[1:], strict=True))

    found: list[_Crossings] = []
    tasks = InOrder(workers, found.append, workers.threads)
    for batch in outlines.batches():
        tasks.submit(cross, batch)
    tasks.finish()
    none = np.empty(0, np.int64)
    for band, top in enumerate(range(0, height, BAND_ROWS)):
        crossings = np.sort(np.concatenate([none, *(each.pop(band, none) for each in found)]))
        labels = np.full((min(BAND_ROWS, height - top), width), LEFT_OUT, np.int32)
        _fill(labels.ravel(), crossings >> 32, crossings.astype(np.int32))
        yield labels


@kernel
def _fill(image: np.ndarray, cells: np.ndarray, signed: np.ndarray) -> None:
    """From each crossing to the next, paint the last label that was entered and not yet left."""
    inside, count = np.empty(len(signed), np.int32), 0
    for index in range(len(signed) - 1):
        at = count - 1
        while at >= 0 and inside[at] != -signed[index]:
            at -= 1
        if at < 0:
            inside[count] = signed[index]
            count += 1
        else:
            count -= 1
            for later in range(at, count):
                inside[later] = inside[later + 1]
        if count:
            for cell in range(cells[index], min(cells[index + 1], len(image))):
                image[cell] = abs(inside[count - 1])
