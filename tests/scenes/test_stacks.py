"""Dates are aligned where they share a lattice of pixels, and refused where they do not."""

import numpy as np
import pytest
from affine import Affine
from rasterio.control import GroundControlPoint
from safe_products import Layout, write_product
from test_scenes import AMPLITUDE, SLC, UTM, read, write

from sar_edges.errors import InputError
from sar_edges.scenes import ReadOptions, open_scene


def moved(change):
    return UTM | {"transform": UTM["transform"] @ change}


def controlled(east):
    corners = [(row, col) for row in (0, 60) for col in (0, 80)]
    points = [GroundControlPoint(r, c, east + c * 1e-4, 50 - r * 1e-4) for r, c in corners]
    return {"crs": "EPSG:4326", "gcps": points}


def test_dates_with_different_extents_are_aligned(tmp_path):
    first = write(tmp_path / "a.tif", SLC[10:, 5:70], **moved(Affine.translation(5, 10)))
    second = write(tmp_path / "b.tif", 2 * SLC[:50], **UTM)
    with open_scene([first, second], ReadOptions(stack=True)) as scene:
        samples, known = scene.read_channels(scene.grid, phase=True)
        assert (scene.window, scene.geolocation.affine) == ((0, 0, 80, 60), UTM["transform"])
    assert known.sum(axis=(1, 2)).tolist() == [50 * 65, 50 * 80]
    np.testing.assert_allclose(samples, known * [SLC, 2 * SLC], rtol=1e-6)


@pytest.mark.parametrize(
    ("here", "there", "message"),
    [
        (UTM, UTM | {"crs": "EPSG:32632"}, "its CRS is EPSG:32632"),
        (UTM, controlled(-100), "its CRS is EPSG:4326"),
        (UTM, moved(Affine.scale(2)), "another size"),
        (UTM, moved(Affine.translation(3.4, 0)), "shifted by a part"),
        (UTM, moved(Affine.translation(9000, 0)), "shares no ground"),
        (controlled(10), controlled(10.0005), "up to 5.0 pixels away"),
    ],
)
def test_dates_that_lie_elsewhere_are_refused(tmp_path, here, there, message):
    paths = [
        write(tmp_path / f"{i}.tif", AMPLITUDE, **at) for i, at in enumerate([here, here, there])
    ]
    assert len(read(paths[:2], stack=True, scale="amplitude")[0]) == 2
    with pytest.raises(InputError, match=message):
        read(paths, stack=True, scale="amplitude")


def test_products_from_different_continents_are_refused(tmp_path):
    paths = [
        write_product(tmp_path / f"{lon}.SAFE", Layout(bursts=1, lon=lon), speckle=False)
        for lon in (12, -80)
    ]
    with pytest.raises(InputError, match="co-registered"):
        read(paths, stack=True)
