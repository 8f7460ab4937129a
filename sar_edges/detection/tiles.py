"""The work on one tile: from samples to strength, to graded ridges, and to edges."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sar_edges.detection.predictors import Predictor
from sar_edges.detection.streaming import Block, Planes, cut
from sar_edges.detection.thinning import LOW_SHARE, find_ridges, grade, ridge_reach
from sar_edges.detection.thresholds import STEP, ThresholdStage
from sar_edges.detection.tiling import Axis, Tile
from sar_edges.linking import FAINT_REACH, LINK_REACH, drop_faint_lines, link
from sar_edges.strip import INVALID, STRONGEST

LINK_COLUMNS = 2048  # linked at once, to stay in the cache


@dataclass(frozen=True)
class TileWork:
    """The stages of one job. Each method takes a tile and the blocks that lie round it."""

    predictor: Predictor
    thresholds: ThresholdStage
    shape: tuple[int, int]  # of the scene
    kept: Sequence[str] = ()  # the planes of a `Strip` that are wanted besides its edges
    threads: int = 1  # for each tile

    @property
    def rim(self) -> int:
        """How much strength `grade` needs round a tile."""
        return ridge_reach(self.predictor.suppression_radius)

    @property
    def reach(self) -> int:
        """How far from a tile `grade` looks, the predictor's own margin aside."""
        return max(self.thresholds.reach + self.thresholds.alignment, self.rim)

    @property
    def link_reach(self) -> int:
        """How far from a strip `link` looks."""
        return LINK_REACH + FAINT_REACH * bool(self.thresholds.least_evidence)

    def predict(self, tile: Tile, blocks: list[Block], part: Tile | None = None) -> Planes:
        """`samples`, `known` and `strength` in the tile, or in the context of `part`."""
        window = part.context if part else tile.window
        if "strength" in blocks[0].planes:  # blended, or kept from an earlier run
            return {name: cut(blocks, window, name) for name in blocks[0].planes}
        planes = {name: cut(blocks, tile.context, name) for name in ("samples", "known")}
        planes["strength"] = self.predictor(planes["samples"], planes["known"], self.threads)
        place = window.within(tile.context).slices
        return {name: plane[..., *place] for name, plane in planes.items()}

    def grade(self, tile: Tile, blocks: list[Block]) -> Planes:
        """The tile's `grades` and `levels`, and the planes that are kept."""
        near = self._around(tile, self.rim, 1)
        high, rows = self._high(tile, near, blocks)
        planes = self.predict(tile, blocks, near)
        known, strength = planes["known"], np.ascontiguousarray(planes["strength"])
        valid = np.ascontiguousarray(known[0] if len(known) == 1 else known.any(0))
        radius, core = self.predictor.suppression_radius, near.core
        ridges = find_ridges(strength, valid, radius, high.min() * LOW_SHARE)
        grades, levels = grade(strength, valid, ridges, high, rows)[:, *core]
        results = {"grades": grades, "levels": levels}
        if "strength" in self.kept:
            results["strength"] = np.fmax(strength[core], 0) * valid[core]
        if {"amplitude", "channels"} & set(self.kept):
            results |= self._amplitudes(np.abs(planes["samples"][:, *core]), known[:, *core])
        return results

    def link(self, strip: Tile, blocks: list[Block]) -> Planes:
        """The planes of a `Strip`."""
        across = Axis(strip.columns.start, strip.columns.stop, self.shape[1])
        edges = np.empty(strip.window.shape, np.uint8)
        for span in across.split(LINK_COLUMNS, self.link_reach):
            part = Tile(strip.rows, span)
            linked = link(cut(blocks, part.context, "grades"))
            levels = cut(blocks, part.context, "levels")
            if evidence := self.thresholds.least_evidence:
                drop_faint_lines(linked, levels, evidence * (STRONGEST - 1))
            linked, levels = linked[part.core], levels[part.core]
            place = edges[:, span.start - across.start : span.stop - across.start]
            np.multiply(levels, linked | (levels == INVALID), out=place)
        return {"edges": edges} | {name: cut(blocks, strip.window, name) for name in self.kept}

    def _high(self, tile: Tile, near: Tile, blocks: list[Block]) -> tuple[np.ndarray, np.ndarray]:
        """The tile's thresholds as `thinning.grade` takes them. The rim of `near` repeats them."""
        seen = self._around(tile, self.thresholds.reach, self.thresholds.alignment)
        samples = cut(blocks, seen.context, "samples") if self.thresholds.texture else None
        squares = self.thresholds(samples, cut(blocks, seen.context, "known"), seen.columns.low)
        rows, columns = (
            (np.arange(span.low, span.high).clip(span.start, span.stop - 1) - outer.low) // STEP
            for span, outer in zip(near, seen, strict=True)
        )
        return squares[rows[0] : rows[-1] + 1].take(columns, axis=1), rows - rows[0]

    def _around(self, tile: Tile, margin: int, alignment: int) -> Tile:
        axes = (Axis(*span[:2], size) for span, size in zip(tile, self.shape, strict=True))
        return Tile(*(axis.span(axis.start, axis.stop, margin, alignment) for axis in axes))

    def _amplitudes(self, amplitude: np.ndarray, known: np.ndarray) -> Planes:
        planes = {}
        if "channels" in self.kept:
            planes["channels"] = np.where(known, amplitude, np.float32(np.nan))
        if "amplitude" in self.kept and len(known) == 1:
            planes["amplitude"] = amplitude[0]
        elif "amplitude" in self.kept:
            power = np.einsum("cij,cij->ij", amplitude, amplitude, dtype=float)
            planes["amplitude"] = np.sqrt(power / known.sum(0, np.uint16).clip(1)).astype("f4")
        return planes
