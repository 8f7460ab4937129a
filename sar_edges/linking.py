"""From graded ridge pixels to lines: hysteresis, closing small gaps, and trimming to one pixel.

The kernels work on a flat, padded image and the list of its edge pixels, so that their cost
follows the number of edges. Each decides from the image as it was before its own pass, so the
order of the list never matters.
"""

import numpy as np

from sar_edges.compiled import kernel

SLOPE, WEAK, STRONG = 1, 2, 3  # above the low threshold; also on a ridge; also above the high one
HYSTERESIS_REACH = 24  # how far a weak ridge is followed from a strong pixel
GAP = 8  # suppression stops a line up to this far short of the line that it joins
_TAIL = 3  # the pixels behind a line's end that give its heading
_TRIMS = 4
LINK_REACH = HYSTERESIS_REACH + 2 * GAP + 2 * _TRIMS + 4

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
    pixels = _follow(image, np.flatnonzero(image == STRONG), ring)
    pixels = _trim(image, pixels, ring)
    pixels = _trim(image, _close_gaps(image, pixels, ring, stride), ring)
    _open_blocks(image, pixels, stride)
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
def _follow(image: np.ndarray, seeds: np.ndarray, ring: np.ndarray) -> np.ndarray:
    """Flag the strong pixels, and the weak ones within reach of them along a ridge."""
    pixels = np.empty(image.size, np.intp)  # only the pages that are written take memory
    start, count = 0, len(seeds)
    for index, at in enumerate(seeds):
        pixels[index] = at
        image[at] |= _EDGE
    for _ in range(HYSTERESIS_REACH):
        front, start = pixels[start:count], count
        for at in front:
            for offset in ring:
                if image[at + offset] == WEAK:
                    image[at + offset] |= _EDGE
                    pixels[count] = at + offset
                    count += 1
    return pixels[:count]


@kernel(inline="always")
def _neighbours(image: np.ndarray, at: int, ring: np.ndarray) -> int:
    """A bit for each neighbour that is an edge."""
    pattern = 0
    for bit in range(8):
        pattern |= (image[np.uintp(at + ring[bit])] >= _EDGE) << bit
    return pattern


@kernel
def _trim(image: np.ndarray, pixels: np.ndarray, ring: np.ndarray) -> np.ndarray:
    """Take away the pixels that no line needs to stay connected."""
    removed = np.empty(len(pixels), np.bool_)
    for trim in range(_TRIMS):
        for index, at in enumerate(pixels):
            removed[index] = REMOVABLE[trim % 2, _neighbours(image, at, ring)]
        count = 0
        for index, at in enumerate(pixels):
            if removed[index]:
                image[at] -= _EDGE
            else:
                pixels[count] = at
                count += 1
        pixels = pixels[:count]
    return pixels


@kernel
def _close_gaps(image: np.ndarray, pixels: np.ndarray, ring: np.ndarray, stride: int) -> np.ndarray:
    """Carry each line's end on to the nearest edge ahead to which the strength holds."""
    bridges = np.empty(len(pixels) * GAP, np.intp)
    count = 0
    for end in pixels:
        pattern = _neighbours(image, end, ring)
        if pattern == 0 or pattern & (pattern - 1):
            continue
        dy, dx = _nearest_ahead(image, end, _heading(image, end, ring), stride)
        for step in range(1, max(abs(dy), abs(dx))):
            bridges[count] = end + _along(dy, dx, step, stride)
            count += 1
    added = 0
    for at in bridges[:count]:
        if image[at] < _EDGE:
            image[at] |= _EDGE
            bridges[added] = at
            added += 1
    return np.concatenate((pixels, bridges[:added]))


@kernel(inline="always")
def _heading(image: np.ndarray, end: int, ring: np.ndarray) -> tuple[int, int]:
    """The rows and columns by which a line moves over its last few pixels."""
    dy = dx = 0
    previous = at = end
    for _ in range(_TAIL):
        for bit in range(8):
            if at + ring[bit] != previous and image[at + ring[bit]] >= _EDGE:
                dy, dx = dy - _RING[bit, 0], dx - _RING[bit, 1]
                previous, at = at, at + ring[bit]
                break
    return dy, dx


@kernel(inline="always")
def _nearest_ahead(
    image: np.ndarray, end: int, heading: tuple[int, int], stride: int
) -> tuple[int, int]:
    """The offset of the nearest edge pixel in reach within 60° of the heading, or (0, 0)."""
    found, nearest = (0, 0), GAP * GAP + 2
    length = heading[0] ** 2 + heading[1] ** 2
    for dy in range(-GAP, GAP + 1):
        for dx in range(-GAP, GAP + 1):
            if image[np.uintp(end + dy * stride + dx)] >= _EDGE:
                distance, along = dy * dy + dx * dx, dy * heading[0] + dx * heading[1]
                is_ahead = along > 0 and 4 * along * along >= distance * length
                if distance < nearest and is_ahead and _holds(image, end, dy, dx, stride):
                    found, nearest = (dy, dx), distance
    return found


@kernel
def _holds(image: np.ndarray, end: int, dy: int, dx: int, stride: int) -> bool:
    """Whether the straight way to an offset stays above the low threshold."""
    holds = True
    for step in range(1, max(abs(dy), abs(dx))):
        holds &= image[end + _along(dy, dx, step, stride)] >= SLOPE
    return holds


@kernel(inline="always")
def _along(dy: int, dx: int, step: int, stride: int) -> int:
    """A pixel on the way to an offset. Rounding half up gives the same ones from either side."""
    steps = max(abs(dy), abs(dx))
    return (2 * dy * step + steps) // (2 * steps) * stride + (2 * dx * step + steps) // (2 * steps)
