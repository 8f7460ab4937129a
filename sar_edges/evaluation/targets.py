"""Test patterns whose every edge is a step of exactly one level.

They share no code with the training scenes, so that no model has seen their like.
"""

import numpy as np
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree

from sar_edges.evaluation.morphology import thin

SIZE = 256


def cells(rng: np.random.Generator) -> np.ndarray:
    """Voronoi cells about 45 pixels across, each dark or bright."""
    centres = rng.uniform(0, SIZE, (32, 2))
    _, nearest = KDTree(centres).query(np.moveaxis(np.indices((SIZE, SIZE)), 0, -1))
    return rng.permutation(len(centres))[nearest] % 2


def blobs(rng: np.random.Generator) -> np.ndarray:
    """A smooth random surface cut into three terraces, with curved outlines."""
    surface = gaussian_filter(rng.standard_normal((SIZE, SIZE)), 18, mode="wrap")
    return np.digitize(surface / surface.std(), [-0.7, 0.7])


def polygons(rng: np.random.Generator) -> np.ndarray:
    """Triangles to hexagons, each of which inverts what lies beneath it."""
    levels = np.zeros((SIZE, SIZE), int)
    for centre in (np.indices((3, 3)).reshape(2, -1).T + rng.uniform(0.2, 0.8, (9, 2))) * SIZE / 3:
        sides = rng.integers(3, 7)
        angles = (
            2 * np.pi * (rng.random() + (np.arange(sides) + rng.uniform(0, 0.4, sides)) / sides)
        )
        corners = centre + rng.uniform(20, 55) * np.column_stack([np.cos(angles), np.sin(angles)])
        canvas = Image.new("1", (SIZE, SIZE))
        ImageDraw.Draw(canvas).polygon(corners.ravel().tolist(), fill=1)
        levels ^= np.asarray(canvas)
    return levels


def outline(levels: np.ndarray) -> np.ndarray:
    """The pixels whose level differs from the next row's or column's, thinned."""
    steps = [np.diff(levels, axis=axis, append=levels.take([-1], axis)) for axis in (0, 1)]
    return thin(np.logical_or(*steps))


def make_targets(each: int, seed: int) -> np.ndarray:
    """`each` patterns of every kind, as a stack of integer levels."""
    rng = np.random.default_rng(seed)
    return np.array([kind(rng) for _ in range(each) for kind in (cells, blobs, polygons)])
