"""Regrouping rows, so that no output depends on the heights of the strips."""

from collections.abc import Callable

import numpy as np


class RowBlocks:
    """Hands rows on in blocks of one height, but for the last. A block is reused after the call."""

    def __init__(
        self, shape: tuple[int, int], block_height: int, consume: Callable[[np.ndarray], None]
    ) -> None:
        self._rows_left, self._width = shape
        self._block_height, self._consume = block_height, consume
        self._block: np.ndarray | None = None
        self._filled = 0

    def add(self, rows: np.ndarray) -> None:
        """Take the next rows."""
        while len(rows) and self._rows_left:
            wanted = min(self._block_height, self._rows_left)
            taken, rows = rows[: wanted - self._filled], rows[wanted - self._filled :]
            if len(taken) < wanted:
                if self._block is None:
                    self._block = np.empty((wanted, self._width), taken.dtype)
                self._block[self._filled : self._filled + len(taken)] = taken
                self._filled += len(taken)
                if self._filled < wanted:
                    return
                taken = self._block[:wanted]
            self._filled = 0
            self._rows_left -= wanted
            self._consume(np.ascontiguousarray(taken))
