"""An optimal bipartite matching that is repaired, not recomputed, as vertices come and go.

This is the Hungarian method for the greatest total weight. Every vertex has a price of at least
zero; the two prices of a link add up to at least its weight, and to exactly that where the link is
matched. The matching is then optimal once no free vertex has a price. A change leaves a few free
vertices with a price, and each is cured by a search that seldom leaves its neighbourhood.
"""

import heapq
from typing import Any, NamedTuple

import numpy as np

from sar_edges.compiled import kernel

FREE = -1
ABSENT = 1 << 60  # the price of a vertex that is not there: no search can afford it
UNREACHED = 1 << 62


class Graph(NamedTuple):
    """Vertex v links to `ends[starts[v]:starts[v + 1]]`. Links are listed from both sides."""

    starts: np.ndarray
    ends: np.ndarray
    weights: np.ndarray


class Matching(NamedTuple):
    """Each vertex's mate and price, and the search's working space."""

    mates: np.ndarray
    prices: np.ndarray
    distances: np.ndarray
    parents: np.ndarray
    reached: np.ndarray


@kernel
def empty_matching(vertices: int) -> Matching:
    """A matching from which every vertex is absent."""
    return Matching(
        np.full(vertices, FREE, np.int32),
        np.full(vertices, ABSENT, np.int64),
        np.full(vertices, UNREACHED, np.int64),
        np.empty(vertices, np.int32),
        np.empty(vertices, np.int32),
    )


@kernel
def update(graph: Graph, matching: Matching, changed: np.ndarray) -> None:
    """Add the `changed` vertices that are absent, remove the others, and restore the optimum."""
    starts, ends, weights = graph
    mates, prices = matching.mates, matching.prices
    unsettled = changed.copy()
    for index, vertex in enumerate(changed):
        if prices[vertex] == ABSENT:
            price = 0
            for link in range(starts[vertex], starts[vertex + 1]):
                price = max(price, weights[link] - prices[ends[link]])
            prices[vertex] = price
        else:
            prices[vertex] = ABSENT
            mate = mates[vertex]
            if mate != FREE:
                mates[vertex] = mates[mate] = FREE
                unsettled[index] = mate
    heap = [(0, 0)]
    for vertex in unsettled:
        if mates[vertex] == FREE and 0 < prices[vertex] < ABSENT:
            _settle(graph, matching, vertex, heap)


@kernel(inline="always")
def _settle(graph: Graph, matching: Matching, root: int, heap: list[tuple[int, int]]) -> None:
    """Dijkstra's search for the cheapest way to match `root` or to leave a vertex free instead."""
    starts, ends, weights = graph
    mates, prices, distances, parents, reached = matching
    best, last = prices[root], FREE  # `last` ends the best path so far, on the far side
    near, distance, count = np.int64(root), 0, 0
    heap.clear()
    while True:
        base = distance + prices[near]
        for link in range(starts[near], starts[near + 1]):
            far: Any = np.int64(ends[link])
            through = base + prices[far] - weights[link]
            if through < best and through < distances[far]:
                if distances[far] == UNREACHED:
                    reached[count] = far
                    count += 1
                distances[far], parents[far] = through, near
                stop = through if mates[far] == FREE else through + prices[mates[far]]
                if stop < best:
                    best, last = stop, far
                if through < best:
                    heapq.heappush(heap, (through, far))
        while heap and heap[0][0] > distances[heap[0][1]]:
            heapq.heappop(heap)
        if not heap or heap[0][0] >= best:
            break
        distance, far = heapq.heappop(heap)
        near = mates[far]

    prices[root] -= best
    for far in reached[:count]:
        if distances[far] < best:
            prices[far] += best - distances[far]
            prices[mates[far]] -= best - distances[far]
        distances[far] = UNREACHED
    if last != FREE and mates[last] != FREE:
        mates[mates[last]] = FREE
    while last != FREE:
        near = parents[last]
        mates[last], mates[near], last = near, last, mates[near]
