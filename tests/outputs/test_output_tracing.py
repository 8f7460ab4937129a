"""Lines through junctions, their sides, and the options that drop them."""

from collections import Counter
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from hypothesis import given, settings
from hypothesis import strategies as st
from output_kit import UTM, UTM_GRID, drawn, read_table, scene_of, slanted, tangle, write
from PIL import Image

import sar_edges
from sar_edges.errors import UsageError
from sar_edges.outputs import WriteOptions, open_writer, tracing
from sar_edges.outputs.lines import kept_edges, line_table
from sar_edges.outputs.polylines import Polylines
from sar_edges.outputs.workers import Workers
from sar_edges.scenes.geolocation import Geolocation
from sar_edges.strip import Strip
from sar_edges.window import Window


def traced(edges, amplitude=None, tile=(256, 8192), max_waiting=10**6):
    """Each line's pixels, as columns and rows."""
    batches = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tracing, "TILE_ROWS", tile[0])
        patch.setattr(tracing, "TILE_COLUMNS", tile[1])
        patch.setattr(tracing, "MAX_WAITING", max_waiting)
        tracer = tracing.Tracer(scene_of(edges.shape), Workers(), lambda x: x, batches.append)
        tracer.add(Strip(0, edges, None, amplitude))
        tracer.finish()
    return [
        list(map(tuple, batch.pixels[start:stop, :2].astype(int).tolist()))
        for batch in batches
        for start, stop in pairwise(batch.starts)
    ]


def steps_of(lines):
    return Counter(frozenset(step) for line in lines for step in pairwise(line))


def links_of(edges):
    """The definition, written out: sides link, and corners unless a side pixel is between."""
    on = {(x, y) for y, x in np.argwhere((edges > 0) & (edges < 255)).tolist()}
    return {
        frozenset({(x, y), (x + dx, y + dy)})
        for x, y in on
        for dx, dy in [(1, 0), (0, 1), (1, 1), (-1, 1)]
        if (x + dx, y + dy) in on and not (dx and dy and {(x + dx, y), (x, y + dy)} & on)
    }


def noise(seed):
    rng = np.random.default_rng(seed)
    share = rng.uniform(0.1, 0.7)
    odds = [0.9 - share, share / 2, share / 2, 0.1]
    edges = rng.choice(np.uint8([0, 1, 254, 255]), (19, 14), p=odds)
    edges[rng.random(19) < 0.1] = 0
    return edges, rng.rayleigh(1, edges.shape).astype(np.float32) * (rng.random(edges.shape) < 0.9)


def speckled(decibels, looks=1, seed=0):
    intensity = np.random.default_rng(seed).gamma(looks, 1 / looks, decibels.shape)
    return np.sqrt(intensity * 10 ** (decibels / 10)).astype(np.float32)


def table_of(edges, amplitude=None, scene=None, **options):
    strips = [Strip(0, edges, None, amplitude)]
    return line_table(scene or scene_of(edges.shape), strips, WriteOptions(**options))


def lengths_of(table):
    return sorted(shapely.length(table["geometry"]).round().tolist())


@pytest.mark.filterwarnings("error")
@settings(max_examples=30)
@given(st.integers(0, 10**6), st.integers(3, 20), st.integers(5, 15), st.sampled_from([8, 10**6]))
def test_lines_hold_every_link_and_no_other(seed, rows, cols, max_waiting):
    edges, amplitude = noise(seed)
    lines = traced(edges, amplitude, (rows, cols), max_waiting)
    assert set(steps_of(lines)) == links_of(edges)


@pytest.mark.parametrize("seed", range(3))
def test_tiles_do_not_show_in_lines(seed):
    edges = tangle((150, 150), seed) | drawn((150, 150), circles=[(64, 50, 5)])
    whole, tiled = (traced(edges, tile=tile) for tile in [(256, 256), (64, 50)])
    assert {frozenset(steps_of([line])) for line in whole} == {
        frozenset(steps_of([line])) for line in tiled
    }


@given(st.integers(0, 10**6), st.sampled_from([3, 256]))
@settings(max_examples=20)
def test_simplified_lines_stay_within_half_a_pixel(seed, longest):
    chains = traced(tangle((60, 60), seed) | drawn((60, 60), circles=[(30, 30, 1)]))
    points, starts = np.vstack(chains).astype(float), np.cumsum([0, *map(len, chains)])
    lines = Polylines(points, starts).simplified(points, np.zeros(len(points), bool), 0.5, longest)
    assert len(lines.points) < len(points)
    for chain, line in zip(chains, np.split(lines.points, lines.starts[1:-1]), strict=True):
        assert (tuple(line[0]), tuple(line[-1])) == (chain[0], chain[-1])
        assert shapely.distance(shapely.points(chain), shapely.LineString(line)).max() < 0.5 + 1e-9
        assert np.abs(np.diff(line, axis=0)).max() <= longest


def test_a_line_runs_past_branches_which_end_on_its_vertices():
    branches = [(20, col, 50, col) for col in (40, 80, 130)]
    spurs = [(20, col, 15, col) for col in (20, 100, 150)]
    table = table_of(drawn((60, 200), [(20, 5, 20, 195), *branches, *spurs]))
    assert lengths_of(table) == [30, 30, 30, 190]
    longest = max(table["geometry"], key=shapely.length)
    assert {(40.5, 20.5), (80.5, 20.5), (130.5, 20.5)} <= set(longest.coords)


def test_a_scrap_between_two_lines_is_pruned_but_a_longer_link_stays():
    rails = [(row, 0, row, 199) for row in (10, 13, 25)]
    table = table_of(drawn((40, 200), [*rails, (10, 60, 13, 60), (13, 140, 25, 140)]))
    assert lengths_of(table) == [12, 199, 199, 199]


@pytest.mark.parametrize("offset", [0, 1, 3])
def test_lines_cross_even_where_the_crossing_is_two_junctions(offset):
    segments = [(50, 5, 50, 95), (10, 50, 50, 50), (50, 50 + offset, 90, 50 + offset)]
    assert lengths_of(table_of(drawn((100, 100), segments))) == pytest.approx([81, 90], abs=2)


@pytest.mark.parametrize("seed", range(4))
def test_a_line_that_parts_and_meets_again_is_not_broken(seed):
    rings = [(30, col, radius) for col, radius in [(80, 2), (160, 4), (240, 6)]]
    edges = drawn((60, 320), [(30, 0, 30, 319)], rings)
    for _, col, radius in rings:
        edges[30, col - radius + 1 : col + radius] = 0
    decibels = np.where(np.indices(edges.shape)[0] < 30, 8.0, 0)
    assert lengths_of(table_of(edges, speckled(decibels, seed=seed)))[-1] > 319


def test_a_shore_turns_with_its_water_rather_than_run_straight_inland():
    decibels = np.zeros((120, 120))
    decibels[:60], decibels[60:, 60:] = 12, 14
    edges = drawn(decibels.shape, [(60, 0, 60, 119), (60, 60, 119, 60)])
    table = table_of(edges, speckled(decibels), min_contrast=6)
    assert shapely.bounds(table["geometry"]).tolist() == [[0.5, 60.5, 60.5, 119.5]]


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson"])
@pytest.mark.parametrize(
    "location",
    [
        UTM,
        Geolocation.from_transform("EPSG:32631", UTM_GRID @ Affine.scale(1, -1)),
        slanted((90, 90)),
        slanted((90, 90), spacing=(14, -3.5)),
        slanted((90, 90), lon=180, lat=-70),
    ],
)
def test_the_brighter_side_is_on_the_left_on_the_map(tmp_path, location, suffix):
    rows, cols = np.indices((90, 90))
    disc, edges = np.hypot(rows - 45, cols - 20) < 12, drawn((90, 90), circles=[(45, 20, 12)])
    for name, inside in (("island", 6.0), ("lake", -6.0)):
        path, amplitude = tmp_path / f"{name}{suffix}", speckled(disc * inside, looks=4)
        table = read_table(write(path, edges, scene_of((90, 90), location), amplitude=amplitude))
        assert shapely.is_ccw(table["geometry"]).tolist() == [name == "island"]
        assert table["left_db"] == pytest.approx(max(inside, 0), abs=0.6)
        assert table["right_db"] == pytest.approx(min(inside, 0), abs=0.6)
        assert table["contrast_db"] == pytest.approx(table["left_db"] - table["right_db"], abs=1e-3)


@pytest.mark.parametrize("gain", [-300, 0, 300])
def test_sides_are_biased_by_neither_speckle_nor_a_ship(gain):
    decibels = np.where(np.indices((40, 1000))[0] < 20, -8.0, -20)
    decibels[23:27, 500:510] = 20
    table = table_of(drawn((40, 1000), [(20, 0, 20, 999)]), speckled(decibels + gain))
    assert (table["left_db"] - gain, table["right_db"] - gain) == pytest.approx((-8, -20), abs=0.7)
    assert table["geometry"][0].coords[0] == (999.5, 20.5)  # with rows as y, they fall to the left


def test_sides_stop_at_the_next_edge_and_at_nodata():
    decibels = np.zeros((40, 200))
    decibels[10:16], decibels[30:] = -10, 5
    edges = drawn(decibels.shape, [(row, 0, row, 199) for row in (10, 15, 30)])
    edges[34:] = 255
    table = table_of(edges, speckled(decibels, looks=20) * (edges != 255))
    assert table["contrast_db"] == pytest.approx([10, 10, 5], abs=0.3)


def test_sides_are_sigma_nought_where_the_scene_is_calibrated():
    def unit(window, phase=False):
        cols = np.arange(window.col, window.col + window.width, dtype=np.float32)
        return np.tile(np.where(cols < 150, 100, 10), (window.height, 1)).astype(
            np.float32
        ), np.ones(window.shape, bool)

    scene = replace(scene_of((300, 300)), window=Window(100, 5, 100, 40), unit_amplitudes=[unit])
    amplitude = np.where(np.indices((40, 100))[0] < 20, 10, 1).astype(np.float32)
    table = table_of(drawn((40, 100), [(20, 0, 20, 40), (20, 60, 20, 99)]), amplitude, scene)
    assert table["left_db"] == pytest.approx([-20, 0], abs=0.01)
    assert table["right_db"] == pytest.approx([-40, -20], abs=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_a_line_ends_where_its_polarity_turns_and_not_for_speckle(seed):
    rows, cols = np.indices((40, 900))
    amplitude = speckled(np.where((rows < 20) == (cols < 300), 2.0, 0), seed=seed)
    table = table_of(drawn(rows.shape, [(20, 0, 20, 899)]), amplitude)
    assert lengths_of(table) == pytest.approx([300, 600], abs=8)
    assert table["contrast_db"] == pytest.approx([2, 2], abs=0.4)


def test_a_ring_is_cut_only_where_its_polarity_turns():
    rows, cols = np.indices((100, 100))
    decibels = np.where(np.hypot(rows - 50, cols - 50) < 30, 0, np.where(rows < 50, 6.0, -6))
    table = table_of(drawn(rows.shape, circles=[(50, 50, 30)]), speckled(decibels, looks=4))
    assert lengths_of(table) == pytest.approx([30 * np.pi] * 2, rel=0.08)


def test_options_drop_whole_lines_from_every_kind_of_output(tmp_path):
    decibels = np.zeros((700, 120))
    decibels[:, 30:], decibels[:, 100:] = 9, 11
    shore, faint = (0, 30, 699, 30), (0, 100, 699, 100)
    branches = [(row, 30, row, 10) for row in range(40, 700, 40)]
    edges, expected = drawn(decibels.shape, [shore, faint, *branches]), drawn((700, 120), [shore])
    edges[500:600, 60:70] = expected[500:600, 60:70] = 255
    scene, amplitude = scene_of(edges.shape, UTM), speckled(decibels, looks=4)
    options = {"min_length": 1000, "min_contrast": 5}

    def saved(name, edges, **options):
        return write(tmp_path / name, edges, scene, amplitude=amplitude, **options)

    assert lengths_of(read_table(saved("e.gpkg", edges, **options))) == [6990]
    with rasterio.open(saved("e.tif", edges, **options)) as raster:
        assert np.array_equal(raster.read(1), expected)
    pictures = saved("a.png", edges, **options), saved("b.png", expected)
    assert np.array_equal(*map(Image.open, pictures))
    strips = [Strip(0, edges, None, amplitude)]
    assert np.array_equal(kept_edges(scene, strips, WriteOptions(**options)), expected)


def test_strips_without_amplitude_give_lines_without_sides(tmp_path):
    edges = drawn((9, 40), [(2, 4, 2, 34), (6, 4, 6, 9)])
    scene = scene_of(edges.shape, UTM)
    for name in ("e.gpkg", "e.geojson"):
        with open_writer(tmp_path / name, scene, WriteOptions(min_length=100)) as writer:
            writer.write(Strip(0, edges))
        table = read_table(tmp_path / name)
        assert table["length_m"] == pytest.approx([300], abs=1)
        assert np.isnan(table["contrast_db"].astype(float)).all()
    with pytest.raises(UsageError, match="amplitude"):
        table_of(edges, min_contrast=3)


@pytest.mark.parametrize("model", ["compact", "gr"])
def test_a_real_coast_is_a_few_long_lines(data_dir, model):
    (path,) = (data_dir / "s1-slc-azores").glob("*.tiff")
    table = sar_edges.detect(path, model, min_length=200, min_contrast=8).lines()
    lengths = shapely.length(table["geometry"])
    on_the_coast = lengths[shapely.bounds(table["geometry"])[:, 3] > 270].sum()
    assert len(lengths) <= 7 and on_the_coast > max(1900, 0.75 * lengths.sum())
