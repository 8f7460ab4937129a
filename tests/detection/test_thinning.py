import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.morphology import thin

from sar_edges.detection.thinning import ridge_reach, suppress, thin_edges
from sar_edges.linking import HYSTERESIS_REACH, LINK_REACH, SLOPE, STRONG, drop_faint_lines, link

Y, X = np.mgrid[:96, :96] - 47.3


def ridge(distance, width=1.5):
    return np.exp(-((distance / width) ** 2) / 2).astype(np.float32)


def edges_of(strength, threshold=0.5, radius=1):
    return thin_edges(strength, np.ones(strength.shape, bool), threshold, radius)


def count_lines(edges):
    return ndimage.label(edges, np.ones((3, 3)))[1]


def count_regions(edges):
    return ndimage.label(~edges)[1]


def has_blocks(edges):
    return (edges[1:, 1:] & edges[1:, :-1] & edges[:-1, 1:] & edges[:-1, :-1]).any()


def random_strength(seed, shape, blur):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), blur)
    return np.float32(0.5 + np.tanh(field / (2 * field.std() + 1e-9)) / 2)


@pytest.mark.parametrize("radius", [1, 3])
def test_a_line_at_any_angle_is_thin_unbroken_and_in_place(radius):
    for angle in np.radians(np.arange(0, 180, 7.5)):
        distance = X * np.cos(angle) + Y * np.sin(angle)
        edges = edges_of(ridge(distance), radius=radius)
        assert count_lines(edges) == 1
        assert count_regions(edges[2:-2, 2:-2]) == 2
        assert np.abs(distance[edges]).max() < 0.9
        assert (thin(edges) == edges).all()


@pytest.mark.parametrize("width", [1, 3])
def test_a_circle_is_closed(width):
    edges = edges_of(ridge(np.hypot(X, Y) - 30, width), radius=3)
    assert (count_lines(edges), count_regions(edges)) == (1, 2)


@pytest.mark.parametrize("radius", [1, 3])
def test_a_weak_line_joins_the_strong_one_that_it_meets(radius):
    for angle in np.radians(np.arange(0, 90, 10)):
        u, v = X * np.cos(angle) + Y * np.sin(angle), Y * np.cos(angle) - X * np.sin(angle)
        edges = edges_of(np.maximum(ridge(u), 0.6 * ridge(v) * (u > 0)), radius=radius)
        assert (count_lines(edges), count_regions(edges[2:-2, 2:-2])) == (1, 3)


def test_diagonals_that_cross_between_pixels_stay_joined():
    cross = np.eye(20, dtype=bool) | np.eye(20, dtype=bool)[::-1]
    edges = link(np.where(cross, STRONG, SLOPE))
    assert (count_lines(edges), count_regions(edges), has_blocks(edges)) == (1, 4, False)


def test_hysteresis_follows_a_weak_ridge_for_a_fixed_distance():
    strength = 0.4 * ridge(Y)
    assert not edges_of(strength).any()
    strength[:, :10] *= 2
    assert np.flatnonzero(edges_of(strength).any(0)).max() == 9 + HYSTERESIS_REACH


def test_gaps_in_the_strength_and_holes_are_not_bridged():
    strength, valid = ridge(Y), np.ones(Y.shape, bool)
    strength[:, 30:32], valid[:, 60] = 0, False
    assert count_lines(thin_edges(strength, valid, 0.5, 1)) == 3


def test_a_line_joins_a_farther_edge_where_the_way_to_the_nearest_is_too_faint():
    grades = np.zeros((30, 30), np.uint8)
    grades[:, 20], grades[15, :16] = STRONG, STRONG
    assert count_lines(link(grades)) == 2
    grades[range(14, 10, -1), range(16, 20)] = SLOPE
    assert count_lines(link(grades)) == 1


def test_a_slope_up_to_a_hole_or_the_border_is_no_edge():
    valid = np.hypot(X, Y) > 20
    strength = np.float32(np.maximum(1 - np.hypot(X, Y) / 40, X / 50).clip(0) * valid)
    assert not thin_edges(strength, valid, 0.3, 1).any()


def test_each_column_may_have_its_own_threshold():
    edges = edges_of(0.5 * ridge(Y), np.where(X[0] < 0, 0.4, 0.9))
    assert (edges.any(0) == (X[0] < 0)).all()


@given(st.integers(0, 999), st.integers(1, 40), st.integers(1, 40), st.floats(0, 3))
def test_edges_are_valid_above_the_low_threshold_and_without_blocks(seed, height, width, blur):
    strength = random_strength(seed, (height, width), blur)
    valid = random_strength(seed + 1, (height, width), 1) > 0.2
    edges = thin_edges(strength, valid, 0.6, 1)
    assert valid[edges].all() and (strength[edges] >= 0.3999).all() and not has_blocks(edges)


@given(st.integers(0, 999))
def test_even_dense_ridges_leave_no_blocks(seed):
    assert not has_blocks(
        link(np.where(random_strength(seed, (90, 90), 0.4) > 0.45, STRONG, SLOPE))
    )


@given(st.integers(0, 999), st.sampled_from([1, 3]), st.floats(0.7, 3))
def test_a_block_with_its_reach_has_the_edges_of_the_whole(seed, radius, blur):
    strength, inner = random_strength(seed, (260, 260), blur), slice(70, 190)
    rim = ridge_reach(radius) + LINK_REACH
    outer = slice(inner.start - rim, inner.stop + rim)
    part = edges_of(strength[outer, outer], 0.8, radius)[rim:-rim, rim:-rim]
    assert (part == edges_of(strength, 0.8, radius)[inner, inner]).all()


def test_suppress_follows_the_published_steps():
    def triangle(image, radius):
        taps = np.convolve(*[np.ones(radius + 1) / (radius + 1)] * 2)
        return ndimage.convolve(image, np.outer(taps, taps), mode="reflect")

    strength = random_strength(0, (50, 70), 2)
    smooth = triangle(strength.astype(float), 1)
    oy, ox = np.gradient(triangle(smooth, 4))
    oxx, (oyy, oxy) = np.gradient(ox, axis=1), np.gradient(oy)
    angle = np.arctan(oyy * np.sign(-oxy) / (oxx + 1e-5)) % np.pi
    rows, columns = np.indices(smooth.shape)
    expected = smooth.copy()
    for step in (-2, -1, 1, 2):
        places = [rows + step * np.sin(angle), columns + step * np.cos(angle)]
        expected[
            1.01 * smooth < ndimage.map_coordinates(smooth, places, order=1, mode="nearest")
        ] = 0
    assert 0.1 < (expected > 0).mean() < 0.5
    assert (np.abs(suppress(strength, 2) - expected) > 1e-5).mean() < 0.002


def test_only_lines_that_are_both_short_and_faint_are_dropped():
    levels = np.zeros((9, 60), np.uint8)
    levels[1, :30], levels[3, :50], levels[5, :30], levels[7, :6] = 26, 18, 41, 61
    edges = levels > 0
    drop_faint_lines(edges, levels, 40 * 25)
    assert edges.sum(1)[1::2].tolist() == [0, 50, 30, 6]
