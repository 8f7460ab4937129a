"""The colours of edges, in rasters and in pictures."""

import numpy as np

# From weak to strong; each shows on black and on the greys of a radar image.
_RAMP = np.array([(255, 140, 20), (255, 220, 20), (255, 255, 120)])


def edge_colours(strength: np.ndarray) -> np.ndarray:
    """Red, green and blue as uint8, on a new last axis, for strengths in 0..1."""
    stops = np.linspace(0, 1, len(_RAMP))
    channels = [np.interp(strength, stops, channel) for channel in _RAMP.T]
    return np.stack(channels, axis=-1).round().astype(np.uint8)
