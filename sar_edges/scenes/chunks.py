"""Arrays that are stored in compressed chunks: each is decoded once, and several at a time."""

import itertools
import math
from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from threading import Lock

import numpy as np

from sar_edges.threads import in_threads

DECODING_THREADS = ContextVar("decoding_threads", default=1)  # for the scene that is being opened
_KEPT_BYTES = 128 * 2**20  # for each array: a row of chunks, which overlapping strips share
Box = Sequence[int]


class Chunks:
    """`decode` gives the values of one chunk, from its start and size along each axis."""

    def __init__(
        self, decode: Callable[[Box, Box], np.ndarray], shape: Box, chunk: Box, threads: int = 1
    ) -> None:
        self._decode, self._shape, self._chunk, self._threads = decode, shape, chunk, threads
        self._kept: OrderedDict[tuple[int, ...], np.ndarray] = OrderedDict()
        self._lock = Lock()

    def read(self, start: Box, count: Box, dtype: np.dtype) -> np.ndarray:
        """The values of any box."""
        with self._lock:
            return self._read(start, count, dtype)

    def _read(self, start: Box, count: Box, dtype: np.dtype) -> np.ndarray:
        values = np.empty(count, dtype)
        first, stop = np.array(start), np.add(start, count)

        def paste(corner: tuple[int, ...]) -> tuple[tuple[int, ...], np.ndarray]:
            end = np.minimum(np.add(corner, self._chunk), self._shape)
            chunk = self._kept.get(corner)
            chunk = self._decode(corner, (end - corner).tolist()) if chunk is None else chunk
            low, high = np.maximum(first, corner), np.minimum(stop, end)
            part = chunk[*map(slice, low - corner, high - corner)]
            values[*map(slice, low - first, high - first)] = part
            return corner, chunk

        corners = itertools.product(*map(range, first - first % self._chunk, stop, self._chunk))
        kept_first = sorted(corners, key=lambda corner: corner not in self._kept)
        parallel = self._threads > 1 and len(kept_first) > 1 and kept_first[-1] not in self._kept
        pasted = (
            in_threads(paste, kept_first, self._threads) if parallel else map(paste, kept_first)
        )
        for corner, chunk in pasted:
            self._kept[corner] = chunk
            self._kept.move_to_end(corner)
            if len(self._kept) > max(_KEPT_BYTES // (math.prod(self._chunk) * dtype.itemsize), 1):
                self._kept.popitem(last=False)
        return values

    def clear(self) -> None:
        self._kept.clear()
