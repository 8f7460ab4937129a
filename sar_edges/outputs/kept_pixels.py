"""The edge map that is left when `--min-length` and `--min-contrast` have dropped lines.

A line is judged only when it ends, which may be at the bottom of the scene. So the pixels of kept
lines wait on disk, beside a compressed mask of the valid ones, and the map is drawn from them last.
"""

from collections.abc import Callable

import numpy as np
from isal import isal_zlib

from sar_edges.outputs.blocks import RowBlocks
from sar_edges.outputs.chains import COL, ROW, VALUE, Chains
from sar_edges.outputs.destination import Destination
from sar_edges.outputs.marks import Marks, Packed
from sar_edges.outputs.workers import InOrder
from sar_edges.strip import INVALID

_BLOCK_HEIGHT = 512
_BLOCKS_AHEAD = 2


class KeptPixels:
    """Takes the rows of the whole edge map and the kept lines, and gives the rows of those."""

    def __init__(self, destination: Destination) -> None:
        self._shape, self._workers = destination.scene.window.shape, destination.workers
        self._marks, self._masks = Marks(destination.spool(), self._shape), destination.spool()
        self._mask_sizes: list[int] = []
        self._masking = InOrder(self._workers, self._store_mask, _BLOCKS_AHEAD)
        self._blocks = RowBlocks(
            self._shape, _BLOCK_HEIGHT, lambda block: self._masking.submit(_mask, block)
        )

    def add(self, rows: np.ndarray) -> None:
        self._blocks.add(rows)

    def encode(self, lines: Chains) -> Packed:
        """Prepare some kept lines for `store`. Any thread may call it."""
        return self._marks.pack(*(lines.pixels[:, column] for column in (ROW, COL, VALUE)))

    def store(self, encoded: Packed) -> None:
        self._marks.add(encoded)

    def replay(self, consume: Callable[[np.ndarray], None]) -> None:
        """Hand on the map's rows, from top to bottom."""
        self._masking.finish()
        self._masks.seek(0)
        drawing = InOrder(self._workers, consume, _BLOCKS_AHEAD)
        for index, size in enumerate(self._mask_sizes):
            drawing.submit(self._draw, index * _BLOCK_HEIGHT, self._masks.read(size))
        drawing.finish()

    def _store_mask(self, mask: bytes) -> None:
        self._mask_sizes.append(self._masks.write(mask))

    def _draw(self, top: int, mask: bytes) -> np.ndarray:
        height, width = min(_BLOCK_HEIGHT, self._shape[0] - top), self._shape[1]
        bits = np.frombuffer(isal_zlib.decompress(mask), np.uint8)
        block = np.unpackbits(bits, count=height * width)
        block *= INVALID
        places, values = self._marks.read(top, height)
        block[places] = values
        return block.reshape(height, width)


def _mask(block: np.ndarray) -> bytes:
    return isal_zlib.compress(np.packbits(block == INVALID).data, 1)
