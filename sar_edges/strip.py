"""The unit in which results stream from the pipeline to the writers."""

from dataclasses import dataclass

import numpy as np

NO_EDGE = 0
STRONGEST = 254  # an edge pixel holds 1 + 253 × strength, rounded
INVALID = 255


@dataclass(frozen=True)
class Strip:
    """Some rows of the result, as wide as the scene's window. Their number varies."""

    row: int  # counted from the top of the window
    edges: np.ndarray  # uint8 (H, W): NO_EDGE, 1..STRONGEST or INVALID
    strength: np.ndarray | None = None  # float32 (H, W) in 0..1, not thinned; 0 where invalid
    # float32 (H, W): the root of the known channels' mean intensity; 0 where invalid
    amplitude: np.ndarray | None = None
    channels: np.ndarray | None = None  # float32 (C, H, W) amplitude; NaN where not known

    @property
    def height(self) -> int:
        return len(self.edges)

    @property
    def valid(self) -> np.ndarray:
        return self.edges != INVALID

    @property
    def is_edge(self) -> np.ndarray:
        return (self.edges != NO_EDGE) & self.valid
