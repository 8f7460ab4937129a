"""Regrouping rows, so that no output depends on the heights of the strips."""

from collections.abc import Callable

import numpy as np


class RowBlocks:
    """Hands rows on in blocks of one height, but for the last. It keeps rows without a copy."""

    def __init__(
        self, shape: tuple[int, int], block_height: int, consume: Callable[[np.ndarray], None]
    ) -> None:
        self._rows_left, self._block_height, self._consume = shape[0], block_height, consume
        self._held: list[np.ndarray] = []
        self._filled = 0

    def add(self, rows: np.ndarray) -> None:
        """Take the next rows."""
        while len(rows) and self._rows_left:
            wanted = min(self._block_height, self._rows_left)
            taken, rows = np.split(rows, [wanted - self._filled])
            self._held.append(taken)
            self._filled += len(taken)
            if self._filled == wanted:
                block = np.concatenate(self._held) if len(self._held) > 1 else taken
                self._held, self._filled, self._rows_left = [], 0, self._rows_left - wanted
                self._consume(np.ascontiguousarray(block))
