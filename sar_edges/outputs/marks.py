"""Sparse pixels that wait on disk until their rows can be written."""

from collections import defaultdict
from threading import Lock
from typing import IO

import numpy as np

_GROUP_ROWS = 256
_MARK = np.dtype([("place", "<u4"), ("value", "u1")])

Packed = list[tuple[int, bytes]]  # marks, by their group of rows


class Marks:
    """Byte values at pixels of an image, given in any order and read back by rows."""

    def __init__(self, spool: IO[bytes], shape: tuple[int, int]) -> None:
        self._spool, self._shape, self._reading = spool, shape, Lock()
        self._chunks: dict[int, list[tuple[int, int]]] = defaultdict(list)

    def pack(self, rows: np.ndarray, cols: np.ndarray, values: np.ndarray) -> Packed:
        """Prepare marks for `add`, without those outside the image. Any thread may call it."""
        height, width = self._shape
        rows, cols = rows.astype(np.int32), cols.astype(np.int32)
        inside = (rows >= 0) & (rows < height) & (cols >= 0) & (cols < width)
        groups = np.where(inside, rows // _GROUP_ROWS + 1, 0).astype(np.uint16)
        order = np.argsort(groups, kind="stable")
        marks = np.empty(len(rows), _MARK)
        marks["place"], marks["value"] = (rows % _GROUP_ROWS * width + cols)[order], values[order]
        chunks = np.split(marks, np.cumsum(np.bincount(groups)))[1:]
        return [(group, chunk.tobytes()) for group, chunk in enumerate(chunks) if len(chunk)]

    def add(self, packed: Packed) -> None:
        for group, chunk in packed:
            self._chunks[group].append((self._spool.tell(), self._spool.write(chunk)))

    def read(self, top: int, height: int) -> tuple[np.ndarray, np.ndarray]:
        """The marks in some rows: their flat indices from the row `top`, and their values.

        Any thread may call it, once all have been added.
        """
        width, places, values = self._shape[1], [np.empty(0, np.int64)], [np.empty(0, np.uint8)]
        for group in range(top // _GROUP_ROWS, (top + height - 1) // _GROUP_ROWS + 1):
            marks = np.frombuffer(b"".join(map(self._read, self._chunks.get(group, ()))), _MARK)
            place = marks["place"].astype(np.int64) + (group * _GROUP_ROWS - top) * width
            inside = (place >= 0) & (place < height * width)
            places.append(place[inside])
            values.append(marks["value"][inside])
        return np.concatenate(places), np.concatenate(values)

    def _read(self, chunk: tuple[int, int]) -> bytes:
        with self._reading:
            self._spool.seek(chunk[0])
            return self._spool.read(chunk[1])
