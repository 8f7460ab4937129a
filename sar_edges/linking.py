"""From graded ridge pixels to lines: hysteresis, closing small gaps, and trimming to one pixel.

The kernels work on a flat, padded image and the list of its edge pixels, so that their cost
follows the number of edges. Each decides from the image as it was before its own pass, so the
order of the list never matters.
"""

from typing import Any

import numpy as np

from sar_edges.compiled import kernel

SLOPE, WEAK, STRONG = 1, 2, 3  # above the low threshold; also on a ridge; also above the high one
HYSTERESIS_REACH = 24  # how far a weak ridge is followed from a strong pixel
GAP = 8  # suppression stops a line up to this far short of the line that it joins
_TAIL = 3  # the pixels behind a line's end that give its heading
_TRIMS = 4
LINK_REACH = HYSTERESIS_REACH + 2 * GAP + 2 * _TRIMS + 4
FAINT_REACH = 48  # a line of so many pixels is never too faint to keep
_BOLD_LENGTH = 20  # a shorter line needs only its share of the evidence, or no ship would stay

_EDGE = 4  # a flag beside the grade
_RING = np.array([(0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1), (1, 0), (1, 1)])


def _removable_patterns() -> np.ndarray:
    """Guo and Hall's two thinning passes, as tables over the 256 patterns of neighbours."""
    ring = (np.arange(256) >> np.arange(8)[:, None] & 1).astype(bool)
    sides, corners, next_sides = ring[::2], ring[1::2], np.roll(ring[::2], -1, axis=0)
    crossings = (~sides & (corners | next_sides)).sum(0)
    groups = np.minimum((sides | corners).sum(0), (corners | next_sides).sum(0))
    simple = (crossings == 1) & (groups >= 2) & (groups <= 3)
    return np.stack(
        [simple & ~((n[1] | n[2] | ~n[7]) & n[0]) for n in (ring, np.roll(ring, 4, axis=0))]
    )


REMOVABLE = _removable_patterns()


def link(grades: np.ndarray) -> np.ndarray:
    """The edge pixels of a map of grades, as a boolean image."""
    height, width = grades.shape
    stride = width + 2 * GAP
    padded = np.zeros((height + 2 * GAP, stride), np.uint8)
    padded[GAP:-GAP, GAP:-GAP] = grades
    image, ring = padded.ravel(), _RING @ (stride, 1)
    pixels, seeds = np.empty(image.size, np.intp), np.flatnonzero(image == STRONG)
    pixels[: len(seeds)] = seeds  # only the pages that are written take memory
    removed = np.empty(image.size, bool)
    count = _trim(image, pixels, _follow(image, pixels, len(seeds), ring), ring, removed)
    bridges = np.empty(count * GAP, np.intp)
    bridges = np.unique(bridges[: _find_bridges(image, pixels[:count], ring, stride, bridges)])
    bridges = bridges[image[bridges] < _EDGE]
    image[bridges] |= _EDGE
    pixels[count : count + len(bridges)] = bridges
    _open_blocks(image, pixels[: _trim(image, pixels, count + len(bridges), ring, removed)], stride)
    return padded[GAP:-GAP, GAP:-GAP] >= _EDGE


def _open_blocks(image: np.ndarray, pixels: np.ndarray, stride: int) -> None:
    """Where two diagonals cross between pixels, trimming leaves a block of four.

    Its first pixel moves up a row, which keeps its arm joined. Blocks that this makes lose one.
    """

    def take_corners(candidates: np.ndarray) -> np.ndarray:
        block = [image[candidates + offset] for offset in (0, 1, stride, stride + 1)]
        corners = candidates[np.bitwise_and.reduce(block) >= _EDGE]
        image[corners] = SLOPE
        return corners

    moved = take_corners(pixels) - stride
    moved = moved[image[moved - 1] >= _EDGE]
    image[moved[(image[moved] >= SLOPE)]] |= _EDGE
    take_corners(np.concatenate([moved - stride, moved - stride - 1]).clip(0))


@kernel
def _follow(image: np.ndarray, pixels: np.ndarray, count: int, ring: np.ndarray) -> int:
    """Flag the strong pixels, and list after them the weak ones within reach along a ridge."""
    for index in range(count):
        image[pixels[index]] |= _EDGE
    stop = 0
    for _ in range(HYSTERESIS_REACH):
        start, stop = stop, count
        for index in range(start, stop):
            for bit in range(8):
                at = pixels[index] + ring[bit]
                if image[at] == WEAK:
                    image[at], pixels[count] = WEAK | _EDGE, at
                    count += 1
    return count


@kernel
def _neighbours(image: np.ndarray, at: int, ring: np.ndarray) -> int:
    """A bit for each neighbour that is an edge."""
    pattern = 0
    for bit in range(8):
        pattern |= (image[np.uintp(at + ring[bit])] >= _EDGE) << bit
    return pattern


@kernel
def _trim(
    image: np.ndarray, pixels: np.ndarray, count: int, ring: np.ndarray, removed: np.ndarray
) -> int:
    """Take away the pixels that no line needs to stay connected, and count those that are left."""
    for trim in range(_TRIMS):
        for index in range(count):
            removed[index] = REMOVABLE[trim % 2, _neighbours(image, pixels[index], ring)]
        listed, count = count, 0
        for index in range(listed):
            if removed[index]:
                image[pixels[index]] -= _EDGE
            else:
                pixels[count] = pixels[index]
                count += 1
    return count


@kernel
def _find_bridges(
    image: np.ndarray, pixels: np.ndarray, ring: np.ndarray, stride: int, bridges: np.ndarray
) -> int:
    """List the pixels that carry each line's end on to the nearest edge in reach.

    That edge lies within 60° of the line's heading, and the straight way to it stays above the low
    threshold.
    """
    count: Any = np.intp(0)  # not a literal, for which numba would compile `_way` again
    for end in pixels:
        pattern = _neighbours(image, end, ring)
        if pattern == 0 or pattern & (pattern - 1):
            continue
        down = across = 0  # how the line moves over its last few pixels
        previous = at = end
        for _ in range(_TAIL):
            for bit in range(8):
                if at + ring[bit] != previous and image[at + ring[bit]] >= _EDGE:
                    down, across = down - _RING[bit, 0], across - _RING[bit, 1]
                    previous, at = at, at + ring[bit]
                    break
        nearest, length = GAP * GAP + 2, down * down + across * across
        best_dy: Any = np.intp(0)
        best_dx: Any = np.intp(0)
        for dy in range(-GAP, GAP + 1):
            for dx in range(-GAP, GAP + 1):
                if image[np.uintp(end + dy * stride + dx)] >= _EDGE:
                    distance, along = dy * dy + dx * dx, dy * down + dx * across
                    if distance < nearest and along > 0 and 4 * along * along >= distance * length:
                        holds = True
                        for index in range(count, _way(end, dy, dx, stride, bridges, count)):
                            holds &= image[bridges[index]] >= SLOPE
                        if holds:
                            nearest, best_dy, best_dx = distance, dy, dx
        count = _way(end, best_dy, best_dx, stride, bridges, count)
    return count


@kernel
def _way(end: int, dy: int, dx: int, stride: int, out: np.ndarray, count: int) -> int:
    """List the pixels on the way to an offset. Rounding half up gives the same from either side."""
    steps = abs(dy) if abs(dy) > abs(dx) else abs(dx)
    for step in range(1, steps):
        down, across = (
            (2 * dy * step + steps) // (2 * steps),
            (2 * dx * step + steps) // (2 * steps),
        )
        out[count] = end + down * stride + across
        count += 1
    return count


def drop_faint_lines(edges: np.ndarray, levels: np.ndarray, least: float) -> None:
    """Clear the short lines whose `levels`, less one each, add up to less than `least`."""
    image = np.pad(edges * levels, 1)
    pixels = np.flatnonzero(image)
    _drop_faint(image.ravel(), pixels, np.empty_like(pixels), _RING @ (image.shape[1], 1), least)
    edges &= image[1:-1, 1:-1] > 0


@kernel
def _drop_faint(
    image: np.ndarray, pixels: np.ndarray, line: np.ndarray, ring: np.ndarray, least: float
) -> None:
    seen = 255  # which no edge's level is
    for start in pixels:
        if image[start] == seen or image[start] == 0:
            continue
        line[0], done, count, total = start, 0, 1, image[start] - 1.0
        image[start] = seen
        while done < count:
            for offset in ring:
                at = line[done] + offset
                if 0 < image[at] < seen:
                    total += image[at] - 1.0
                    line[count], image[at] = at, seen
                    count += 1
            done += 1
        faint = total < least * min(count / _BOLD_LENGTH, 1.0)
        for index in range(count if faint and count < FAINT_REACH else 0):
            image[line[index]] = 0
