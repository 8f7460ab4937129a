"""Filling an SQLite R-tree in bulk, which is many times as fast as inserting boxes one by one.

Boxes are packed by Sort-Tile-Recursive, straight into the three tables that hold the tree.
"""

import math
import sqlite3
from itertools import chain

import numpy as np

_ROOT = 1
_CELL = np.dtype([("id", ">i8"), ("box", ">f4", 4)])  # a box is min x, max x, min y, max y
_ROWS_AT_ONCE = 100


def insert_rows(database: sqlite3.Connection, table: str, columns: list[list]) -> None:
    """Insert rows, many to a statement: that halves the time, most of which holds the GIL."""
    values, width = list(chain.from_iterable(zip(*columns, strict=True))), len(columns)
    step = _ROWS_AT_ONCE * width
    for start in range(0, len(values), step):
        some = values[start : start + step]
        rows = ",".join([f"({','.join('?' * width)})"] * (len(some) // width))
        database.execute(f"INSERT OR REPLACE INTO {table} VALUES {rows}", some)


class PackedRTree:
    """A new R-tree. Leaves are written batch by batch, so memory holds only a box for each."""

    def __init__(self, database: sqlite3.Connection, name: str) -> None:
        self._database, self._name = database, name
        database.execute(f'CREATE VIRTUAL TABLE "{name}" USING rtree(id, minx, maxx, miny, maxy)')
        (size,) = database.execute(f"SELECT length(data) FROM {name}_node").fetchone()
        self._capacity = (size - 4) // _CELL.itemsize
        self._node = np.dtype(
            [("depth", ">u2"), ("count", ">u2"), ("cells", _CELL, self._capacity)]
        )
        self._last_node = _ROOT
        self._leaves: list[np.ndarray] = []

    def add(self, ids: np.ndarray, bounds: np.ndarray) -> None:
        """Index rows by their bounds (N, 4): west, south, east and north."""
        outwards = np.array([-np.inf, np.inf] * 2, np.float32)
        cells = np.empty(len(ids), _CELL)
        cells["id"] = ids
        cells["box"] = np.nextafter(bounds[:, [0, 2, 1, 3]].astype(np.float32), outwards)
        self._leaves.append(self._pack(cells, "rowid"))

    def finish(self) -> None:
        """Write the levels above the leaves."""
        if not self._leaves:
            return
        cells, depth = np.concatenate(self._leaves, dtype=_CELL), 1
        while len(cells) > self._capacity:
            cells, depth = self._pack(cells, "parent"), depth + 1
        self._last_node = _ROOT - 1
        self._pack(cells, "parent", depth)

    def _pack(self, cells: np.ndarray, lookup: str, depth: int = 0) -> np.ndarray:
        """Write cells into new nodes, and give the cells that stand for those nodes."""
        firsts = np.arange(0, len(cells), self._capacity)
        order = _tile_order(cells["box"], len(firsts), self._capacity)
        node_of, slot = np.divmod(np.argsort(order), self._capacity)
        nodes = np.zeros(len(firsts), self._node)
        nodes["depth"], nodes["count"] = depth, np.bincount(node_of)
        nodes["cells"][node_of, slot] = cells

        parents, boxes = np.empty(len(nodes), _CELL), cells["box"][order]
        parents["id"] = ids = self._last_node + 1 + np.arange(len(nodes))
        parents["box"][:, ::2] = np.minimum.reduceat(boxes[:, ::2], firsts)
        parents["box"][:, 1::2] = np.maximum.reduceat(boxes[:, 1::2], firsts)
        self._last_node += len(nodes)
        blobs = nodes.view(f"V{nodes.itemsize}").tolist()
        insert_rows(self._database, f"{self._name}_node", [ids.tolist(), blobs])
        owners = [cells["id"].tolist(), ids[node_of].tolist()]
        insert_rows(self._database, f"{self._name}_{lookup}", owners)
        return parents


def _tile_order(boxes: np.ndarray, nodes: int, capacity: int) -> np.ndarray:
    """An order in which each run of `capacity` boxes lies close together."""
    columns = np.argsort(np.argsort(boxes[:, 0], kind="stable")) // (math.isqrt(nodes) * capacity)
    return np.lexsort((boxes[:, 2], columns))
