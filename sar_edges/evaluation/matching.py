"""Exact one-to-one matching of edge pixels with each annotator's, at every threshold."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from sar_edges.compiled import kernel
from sar_edges.errors import UsageError
from sar_edges.evaluation.assignment import FREE, Graph, empty_matching, update
from sar_edges.evaluation.morphology import thin_in_place, toggle

THRESHOLDS = np.arange(1, 100) / 100
MAX_LINKS = 50_000_000  # pairs of pixels within reach of each other; 24 bytes each
MAX_LOOKUPS = 2_000_000_000  # annotated pixels × the area within reach
_PIXEL = 1 << 20  # lengths are integers, so that sums of them are exact
_REWARD = 1 << 56  # for one more match; above any total length


def count_matches(
    strength: np.ndarray,
    truths: Sequence[np.ndarray] | np.ndarray,
    radius: float,
    thresholds: np.ndarray = THRESHOLDS,
) -> np.ndarray:
    """Threshold, thin and match a float map against boolean truths, within `radius` pixels.

    Gives a row for each of the rising thresholds: annotated pixels that were matched, annotated
    pixels, kept pixels that some annotator matched, and kept pixels.
    """
    levels = np.pad(np.searchsorted(thresholds.astype(strength.dtype), strength, "right"), 1)
    pixels = np.flatnonzero(levels)
    depths = (len(thresholds) - levels.ravel()[pixels]).astype(np.uint16)
    ends = np.cumsum(np.bincount(depths, minlength=len(thresholds)))
    pixels = pixels[np.argsort(depths, kind="stable")]
    padded = np.pad(np.asarray(truths, bool), ((0, 0), (1, 1), (1, 1)))
    graph, vertex_of, pixel_of = _link(levels > 0, padded, radius)
    counts = _sweep(graph, vertex_of, pixel_of, int(padded.sum()), pixels, ends, levels.shape[1])
    return counts[::-1]


def match_pixels(edges: np.ndarray, truth: np.ndarray, radius: float) -> np.ndarray:
    """The most pairs within `radius`, at least total length, as flat (edge, truth) indices."""
    graph, _, pixel_of = _link(np.asarray(edges, bool), np.asarray(truth, bool)[None], radius)
    matching = empty_matching(len(pixel_of))
    update(graph, matching, np.arange(len(pixel_of), dtype=np.int32))
    mates = matching.mates[: np.count_nonzero(truth)]
    return np.column_stack([pixel_of[mates[mates != FREE]], np.flatnonzero(truth)[mates != FREE]])


def _link(
    candidates: np.ndarray, truths: np.ndarray, radius: float
) -> tuple[Graph, np.ndarray, np.ndarray]:
    """One graph for all annotators: their pixels first, then a copy of nearby candidates each.

    Also gives the vertex of each (annotator, candidate pixel) or -1, and each vertex's pixel.
    """
    reach = [min(int(radius), size - 1) for size in candidates.shape]
    rows, columns = np.mgrid[-reach[0] : reach[0] + 1, -reach[1] : reach[1] + 1]
    lengths = np.hypot(rows, columns)
    near = lengths <= radius
    marked = np.flatnonzero(truths)
    offsets = np.column_stack([rows[near], columns[near]])
    weights = _REWARD - np.rint(lengths[near] * _PIXEL).astype(np.int64)
    if len(marked) * len(offsets) <= MAX_LOOKUPS:
        with suppress(OverflowError):
            candidates = np.ascontiguousarray(candidates)
            return _build_graph(candidates, len(truths), marked, offsets, weights, MAX_LINKS)
    raise UsageError(
        f"{len(marked):,} annotated pixels are too many to match within {radius:.1f} pixels; "
        "lower the tolerance, or cut the image into tiles"
    )


@kernel
def _build_graph(
    candidates: np.ndarray,
    annotators: int,
    marked: np.ndarray,
    offsets: np.ndarray,
    offset_weights: np.ndarray,
    max_links: int,
) -> tuple[Graph, np.ndarray, np.ndarray]:
    height, width = candidates.shape
    most = min(len(marked) * len(offsets), max_links)  # only the pages that get used take memory
    ends, weights = np.empty(2 * most, np.int32), np.empty(2 * most, np.int64)
    vertex_of = np.full((annotators, candidates.size), -1, np.int32)
    pixel_of = np.empty(len(marked) + min(most, vertex_of.size), np.int64)
    starts = np.zeros(len(pixel_of) + 1, np.int64)
    vertices, links = len(marked), 0
    for vertex, position in enumerate(marked):
        annotator, pixel_of[vertex] = divmod(position, candidates.size)
        row, column = divmod(pixel_of[vertex], width)
        for offset in range(len(offsets)):
            y, x = row + offsets[offset, 0], column + offsets[offset, 1]
            if 0 <= y < height and 0 <= x < width and candidates[y, x]:
                if links == most:
                    raise OverflowError
                pixel = y * width + x
                if vertex_of[annotator, pixel] < 0:
                    vertex_of[annotator, pixel], pixel_of[vertices] = vertices, pixel
                    vertices += 1
                ends[links], weights[links] = vertex_of[annotator, pixel], offset_weights[offset]
                starts[ends[links] + 1] += 1
                links += 1
        starts[vertex + 1] = links
    starts[len(marked) : vertices + 1] = np.cumsum(starts[len(marked) : vertices + 1])
    slots = starts[:vertices].copy()
    for vertex in range(len(marked)):
        for link in range(starts[vertex], starts[vertex + 1]):
            ends[slots[ends[link]]], weights[slots[ends[link]]] = vertex, weights[link]
            slots[ends[link]] += 1
    return Graph(starts, ends, weights), vertex_of, pixel_of[:vertices]


@kernel
def _sweep(
    graph: Graph,
    vertex_of: np.ndarray,
    pixel_of: np.ndarray,
    annotated: int,
    pixels: np.ndarray,
    ends: np.ndarray,
    width: int,
) -> np.ndarray:
    """Lower the threshold step by step; step k keeps `pixels[:ends[k]]`."""
    area = vertex_of.shape[1]
    matching = empty_matching(len(pixel_of))
    update(graph, matching, np.arange(annotated, dtype=np.int32))
    mask, codes = np.zeros(area, np.bool_), np.zeros(area, np.uint8)
    previous, counted_at = np.zeros(area, np.bool_), np.full(area, -1, np.int32)
    changed = np.empty(len(pixel_of), np.int32)
    counts = np.zeros((len(ends), 4), np.int64)
    for step, end in enumerate(ends):
        toggle(pixels[ends[step - 1] if step else 0 : end], width, mask, codes)
        thinned = mask.copy()
        thin_in_place(pixels[:end], width, thinned, codes.copy())
        recalled = correct = kept = changes = 0
        for pixel in pixels[:end]:
            kept += 1 if thinned[pixel] else 0
            if thinned[pixel] != previous[pixel]:
                for annotator in range(len(vertex_of)):
                    if vertex_of[annotator, pixel] >= 0:
                        changed[changes] = vertex_of[annotator, pixel]
                        changes += 1
        previous = thinned
        update(graph, matching, changed[:changes])
        for mate in matching.mates[:annotated]:
            if mate != FREE:
                recalled += 1
                correct += counted_at[pixel_of[mate]] != step
                counted_at[pixel_of[mate]] = step
        counts[step] = recalled, annotated, correct, kept
    return counts
