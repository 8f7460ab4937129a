"""Guo and Hall's thinning, equal to MATLAB's `bwmorph(..., "thin", inf)`.

Each pixel carries its eight neighbours as the bits of a code, and is looked at again only when
that code changes, so the cost follows the number of set pixels and not the image's area.
"""

import numpy as np

from sar_edges.compiled import kernel
from sar_edges.linking import REMOVABLE

# Counter-clockwise from the east, so that bit b of a code faces bit b ^ 4 of the neighbour's.
_ROWS = np.array([0, -1, -1, -1, 0, 1, 1, 1])
_COLUMNS = np.array([1, 1, 0, -1, -1, -1, 0, 1])


@kernel
def toggle(pixels: np.ndarray, width: int, mask: np.ndarray, codes: np.ndarray) -> None:
    """Flip pixels of a flattened mask that has an empty border, and update the codes."""
    steps = _ROWS * width + _COLUMNS
    for pixel in pixels:
        mask[pixel] = not mask[pixel]
        for bit in range(8):
            codes[pixel + steps[bit]] ^= 1 << (bit ^ 4)


@kernel
def thin_in_place(pixels: np.ndarray, width: int, mask: np.ndarray, codes: np.ndarray) -> None:
    """Thin a mask that `toggle` built, whose set pixels are `pixels`."""
    steps = _ROWS * width + _COLUMNS
    queue, doomed = np.empty_like(pixels), np.empty_like(pixels)
    looks_left = np.zeros(mask.size, np.uint8)  # one look for each half-step
    waiting = half = 0
    for pixel in pixels:
        if REMOVABLE[0, codes[pixel]] or REMOVABLE[1, codes[pixel]]:
            looks_left[pixel], queue[waiting] = 2, pixel
            waiting += 1
    while waiting:
        removed = kept = 0
        for pixel in queue[:waiting]:
            looks_left[pixel] -= 1
            if REMOVABLE[half, codes[pixel]]:
                doomed[removed] = pixel
                removed += 1
            elif looks_left[pixel]:
                queue[kept] = pixel
                kept += 1
        toggle(doomed[:removed], width, mask, codes)
        for pixel in doomed[:removed]:
            for step in steps:
                if mask[pixel + step]:
                    if not looks_left[pixel + step]:
                        queue[kept] = pixel + step
                        kept += 1
                    looks_left[pixel + step] = 2
        waiting, half = kept, 1 - half


def thin(mask: np.ndarray) -> np.ndarray:
    """Thin a boolean image to lines one pixel wide."""
    padded = np.pad(mask, 1)
    pixels, width = np.flatnonzero(padded), padded.shape[1]
    flat, codes = np.zeros(padded.size, bool), np.zeros(padded.size, np.uint8)
    toggle(pixels, width, flat, codes)
    thin_in_place(pixels, width, flat, codes)
    return flat.reshape(padded.shape)[1:-1, 1:-1]
