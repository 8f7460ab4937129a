"""Scenes without pixels, drawn edges, and ways to write and read them."""

import numpy as np
import pyogrio.raw
import shapely
from affine import Affine
from scipy import ndimage
from skimage.draw import circle_perimeter, line
from skimage.morphology import thin

from sar_edges.outputs import WriteOptions, open_writer
from sar_edges.scenes import Scene
from sar_edges.scenes.geolocation import ControlPoint, Geolocation, from_control_points
from sar_edges.strip import Strip

UTM_GRID = Affine(10, 0, 500_000, 0, -10, 5_000_000)
UTM = Geolocation.from_transform("EPSG:32631", UTM_GRID)


def scene_of(shape, geolocation=None, **fields):
    if geolocation:
        fields.setdefault("spacing", geolocation.ground_spacing(shape))
    return Scene("scene.tif", shape, [], "drawn", geolocation=geolocation, **fields)


def slanted(shape, lon=5.0, lat=45.0, spacing=(14, 3.5)):
    """Radar geometry: mirrored, turned by 12°, with oblong pixels, known through GCPs."""
    cos, sin = np.cos(np.radians(12)), np.sin(np.radians(12))
    points = []
    for row in np.linspace(0, shape[0], 3):
        for col in np.linspace(0, shape[1], 3):
            along, across = (row - shape[0] / 2) * spacing[0], (col - shape[1] / 2) * spacing[1]
            east, north = across * cos - along * sin, across * sin + along * cos
            x = lon + east / (111_320 * np.cos(np.radians(lat)))
            points.append(ControlPoint(row, col, (x + 180) % 360 - 180, lat + north / 111_130))
    return from_control_points("EPSG:4326", points)


def drawn(shape, segments=(), circles=(), value=128):
    edges = np.zeros(shape, np.uint8)
    for segment in segments:
        edges[line(*segment)] = value
    for circle in circles:
        edges[circle_perimeter(*circle)] = value
    return edges


def tangle(shape, seed=0):
    """Winding, branching lines of varied strength."""
    rng = np.random.default_rng(seed)
    fields = ndimage.gaussian_filter(rng.normal(size=(2, *shape)), (0, 9, 9)) > 0
    regions = fields[0] + 2 * fields[1]
    borders = regions != ndimage.minimum_filter(regions, 2)
    return thin(borders) * rng.integers(1, 255, shape, np.uint8)


def write(path, edges, scene=None, *, strip=100, tags=None, amplitude=None, **options):
    scene = scene or scene_of(edges.shape)
    amplitude = np.ones(edges.shape, np.float32) if amplitude is None else amplitude
    with open_writer(path, scene, WriteOptions(**options), tags) as writer:
        for row in range(0, len(edges), strip):
            rows = slice(row, row + strip)
            writer.write(Strip(row, edges[rows], None, amplitude[rows]))
    return path


def read_lines(path):
    """Geometries, lengths and strengths."""
    table = read_table(path)
    return table["geometry"], table["length_m"], table["strength"]


def read_table(path):
    meta, _, geometries, fields = pyogrio.raw.read(path)
    return dict(zip(meta["fields"], fields, strict=True), geometry=shapely.from_wkb(geometries))


def pieces(mask):
    return ndimage.label(mask, np.ones((3, 3)))[1]
