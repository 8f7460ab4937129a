"""The work on one tile: from amplitude to strength, to graded ridges, and to edges."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numba import njit

from sar_edges.detection.channels import combine
from sar_edges.detection.runners import Runner
from sar_edges.detection.streaming import Planes
from sar_edges.detection.thinning import demote, find_ridges
from sar_edges.detection.thresholds import raise_odds
from sar_edges.detection.tiling import Tile
from sar_edges.linking import link
from sar_edges.models.metadata import ModelInfo
from sar_edges.strip import INVALID, STRONGEST

NODATA_REACH = 24
NODATA_ODDS = 4.5  # flat one-look speckle reached 3.3 times a threshold's odds within that reach


@dataclass(frozen=True)
class TileDetector:
    """A model, ready to run on the tiles of one scene."""

    info: ModelInfo
    runner: Runner
    thresholds: np.ndarray  # for each column of the scene
    border_thresholds: dict[int, np.ndarray]  # likewise, within each depth of the scene's border
    scene_shape: tuple[int, int]
    stricter_near_nodata: bool = False

    def strength(self, amplitude: np.ndarray, valid: np.ndarray) -> np.ndarray:
        """The strength of a tile of any size. Where it is invalid, the values mean nothing."""
        height, width = valid.shape
        if not valid.any():
            return np.zeros(valid.shape, np.float32)
        padding = ((0, -height % self.info.alignment), (0, -width % self.info.alignment))
        if padding != ((0, 0), (0, 0)):
            amplitude, valid = np.pad(amplitude, ((0, 0), *padding)), np.pad(valid, padding)
        if self.info.spec.front_end == "optical":
            strength = self.runner(amplitude * np.float32(255), valid)
        elif len(amplitude) == 1:
            strength = self.runner(amplitude, valid)
        else:
            strength = combine((self.runner(each[None], valid) for each in amplitude), self.info)
        return strength[:height, :width]

    def grade(self, tile: Tile, planes: Planes, keep_strength: bool) -> Planes:
        """A tile's `levels`, `grades` and `strength`. Blended tiles come with their strength."""
        rims = list(self._rims(tile))
        holed = self.stricter_near_nodata and not planes["valid"].all()
        graded = self._grade_evenly(tile, planes, keep_strength or bool(rims) or holed)
        for rim, high in rims:
            demote(graded["grades"][rim], graded["strength"][rim], high)
        if holed:
            raised = raise_odds(self.thresholds[tile.columns.low : tile.columns.high], NODATA_ODDS)
            demote(graded["grades"], graded["strength"], raised * _near_nodata(planes["valid"]))
        return graded

    def _rims(self, tile: Tile) -> Iterator[tuple[tuple[slice, slice], np.ndarray]]:
        """The parts of a tile that lie along the scene's border, with their thresholds."""
        for depth, thresholds in self.border_thresholds.items():
            high = thresholds[tile.columns.low : tile.columns.high]
            for axis, (span, size) in enumerate(zip(tile, self.scene_shape, strict=True)):
                for start, stop in ((0, depth), (size - depth, size)):
                    if start < span.high and stop > span.low:
                        part = slice(max(start - span.low, 0), stop - span.low)
                        rim = (slice(None), part) if axis else (part, slice(None))
                        yield rim, high[rim[1]]

    def _grade_evenly(self, tile: Tile, planes: Planes, keep_strength: bool) -> Planes:
        amplitude, valid = planes["amplitude"], np.ascontiguousarray(planes["valid"])
        high = self.thresholds[tile.columns.low : tile.columns.high]
        radius, is_network = self.info.suppression_radius, self.info.spec.architecture != "gr"
        if "strength" in planes:
            strength = planes["strength"].copy()
        elif hasattr(self.runner, "grade") and is_network and len(amplitude) == 1 and valid.any():
            return self.runner.grade(amplitude, valid, high, radius, keep_strength)
        else:
            strength = np.ascontiguousarray(self.strength(amplitude, valid))
        levels = _levels(strength, valid)
        ridged = strength if is_network else self._without_repeated_border(tile, planes, strength)
        grades = find_ridges(ridged, valid, high, radius)
        return {"strength": strength, "levels": levels, "grades": grades}

    def _without_repeated_border(
        self, tile: Tile, planes: Planes, strength: np.ndarray
    ) -> np.ndarray:
        """The strength in which to look for ridges.

        GR repeats the scene's last pixel, which doubles its noise there and would draw edges.
        Near the border it is taken again, with the outside as a hole.
        """
        depth, ridged = self.info.margin, strength
        for axis, span in enumerate(tile):
            for touches, strip, rim in (
                (span.low == 0, slice(2 * depth), slice(depth)),
                (span.high == self.scene_shape[axis], slice(-2 * depth, None), slice(-depth, None)),
            ):
                if touches:
                    ridged = strength.copy() if ridged is strength else ridged
                    along = (slice(None),) * (1 - axis)
                    inputs = (planes[name][..., strip, *along] for name in ("amplitude", "valid"))
                    framed = self.strength(*map(_framed, inputs))[1:-1, 1:-1]
                    ridged[..., rim, *along] = framed[..., rim, *along]
        return ridged


def _near_nodata(valid: np.ndarray) -> np.ndarray:
    from scipy import ndimage  # slow to import, and few jobs need it

    holes = ndimage.minimum_filter(~valid, 3)  # lone invalid pixels do no harm
    return ndimage.maximum_filter(holes, 2 * NODATA_REACH + 3)


def _framed(plane: np.ndarray) -> np.ndarray:
    framed = np.zeros((*plane.shape[:-2], plane.shape[-2] + 2, plane.shape[-1] + 2), plane.dtype)
    framed[..., 1:-1, 1:-1] = plane
    return framed


def link_tile(_tile: Tile, planes: Planes) -> Planes:
    """The values of `Strip.edges`, from `levels` and `grades`."""
    levels = planes["levels"]
    return {**planes, "edges": levels * (link(planes["grades"]) | (levels == INVALID))}


@njit(cache=True, nogil=True)
def _levels(strength: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """The value that each pixel would have as an edge. Zeroes the strength of invalid ones."""
    values, known = strength.ravel(), valid.ravel()
    levels = np.empty(len(values), np.uint8)
    for at in range(len(values)):
        value = values[at] if known[at] & (values[at] >= 0) else np.float32(0)
        level = np.int32(value * np.float32(STRONGEST - 1) + np.float32(1.5))
        values[at], levels[at] = value, level if known[at] else np.int32(INVALID)
    return levels.reshape(strength.shape)
