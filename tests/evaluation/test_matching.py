import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from skimage.morphology import thin as reference_thin

from sar_edges.errors import UsageError
from sar_edges.evaluation.assignment import FREE, Graph, empty_matching, update
from sar_edges.evaluation.matching import count_matches, match_pixels
from sar_edges.evaluation.morphology import thin
from sar_edges.evaluation.scores import average, summarise

seeds = st.integers(0, 2**32)
shapes = st.tuples(st.integers(1, 28), st.integers(1, 28))
shares = st.floats(0, 1)


def best_assignment(edges, truth, radius):
    lengths = cdist(np.argwhere(edges), np.argwhere(truth))
    chosen = lengths[linear_sum_assignment(np.where(lengths <= radius, lengths, 1e6))]
    return chosen[chosen <= radius]


@given(seeds, shapes, shares, st.sampled_from([0, 1, 3]))
def test_thinning_equals_scikit_image(seed, shape, share, blur):
    field = gaussian_filter(np.random.default_rng(seed).random(shape), blur)
    mask = field <= np.quantile(field, share)
    assert np.array_equal(thin(mask), reference_thin(mask))


def test_thinning_equals_scikit_image_on_every_neighbourhood():
    codes = np.arange(512)[:, None] >> np.arange(9) & 1
    mask = np.pad(codes.reshape(512, 3, 3), ((0, 0), (0, 1), (0, 0))).reshape(-1, 3) > 0
    assert np.array_equal(thin(mask), reference_thin(mask))


@given(seeds, shapes, shares, shares, st.floats(0, 6))
def test_matching_is_as_large_and_as_short_as_scipys(seed, shape, kept, marked, radius):
    rng = np.random.default_rng(seed)
    edges, truth = rng.random(shape) < kept / 2, rng.random(shape) < marked / 2
    pairs = match_pixels(edges, truth, radius)
    assert edges.flat[pairs[:, 0]].all() and truth.flat[pairs[:, 1]].all()
    assert len(set(pairs[:, 0])) == len(set(pairs[:, 1])) == len(pairs)
    lengths = np.hypot(*(np.diff(each)[:, 0] for each in np.unravel_index(pairs, shape)))
    expected = best_assignment(edges, truth, radius)
    assert len(lengths) == len(expected)
    assert lengths.sum() == pytest.approx(expected.sum(), abs=1e-3)


@given(seeds)
def test_repairs_keep_the_matching_optimal(seed):
    rng = np.random.default_rng(seed)
    across = rng.integers(1, 50, (20, 20)) * (rng.random((20, 20)) < 0.2)
    table = np.block([[0 * across, across], [across.T, 0 * across]])
    sources, ends = np.nonzero(table)
    graph = Graph(np.searchsorted(sources, range(41)), ends.astype(np.int32), table[sources, ends])
    matching, present = empty_matching(40), np.zeros(40, bool)
    for _ in range(30):
        changed = rng.permutation(40)[: rng.integers(12)].astype(np.int32)
        present[changed] ^= True
        update(graph, matching, changed)
        matched = np.flatnonzero(matching.mates != FREE)
        assert present[matched].all()
        left = across[present[:20]][:, present[20:]]
        best = left[linear_sum_assignment(left, maximize=True)].sum()
        assert table[matched, matching.mates[matched]].sum() == 2 * best


@given(seeds, shapes)
def test_a_sweep_equals_separate_matchings(seed, shape):
    rng = np.random.default_rng(seed)
    strength, truths = rng.random(shape), rng.random((3, *shape)) < 0.1
    thresholds = np.arange(1, 10) / 10
    counts = count_matches(strength, truths, 2.5, thresholds)
    for (recalled, annotated, correct, kept), threshold in zip(counts, thresholds, strict=True):
        edges = reference_thin(strength >= threshold)
        sizes = [len(best_assignment(edges, truth, 2.5)) for truth in truths]
        assert (recalled, annotated, kept) == (sum(sizes), truths.sum(), edges.sum())
        assert max(sizes) <= correct <= min(sum(sizes), kept)


def test_a_pixel_is_correct_when_any_annotator_takes_it():
    strength, truths = np.zeros((20, 10), np.float32), np.zeros((3, 20, 10), bool)
    strength[[2, 5, 17]] = 0.7
    truths[0, 1] = truths[1, 3] = truths[2, 6] = True
    counts = count_matches(strength, truths, 3)
    assert counts[69].tolist() == [30, 30, 20, 30]  # at the threshold is kept
    assert counts[70].tolist() == [0, 30, 0, 0]


def test_a_hopeless_tolerance_is_refused(monkeypatch):
    with pytest.raises(UsageError, match="lower the tolerance"):
        count_matches(np.ones((300, 300)), np.ones((1, 300, 300), bool), 100)
    monkeypatch.setattr("sar_edges.evaluation.matching.MAX_LINKS", 500)
    with pytest.raises(UsageError, match="lower the tolerance"):
        count_matches(np.ones((20, 20)), np.eye(20, dtype=bool)[None], 5)


def test_scores_of_a_worked_example():
    first = [[10, 10, 10, 40], [0, 10, 0, 0]]
    second = [[10, 10, 10, 60], [5, 10, 5, 5]]
    scores = summarise(np.array([first, second]), np.array([0.25, 0.75]))
    assert (scores.recall, scores.precision) == ([1, 0.25], [0.2, 1])
    assert scores.ois == pytest.approx(2 * 15 / (20 + 45))
    assert scores.ods == pytest.approx(0.6129, abs=1e-3)  # between the two thresholds
    assert scores.ap == pytest.approx(76 * 0.6 / 100)
    nothing = summarise(np.zeros((1, 2, 4), int), np.array([0.25, 0.75]))
    assert (nothing.ods, nothing.ois, nothing.ap) == (0, 0, 0)
    assert average([scores, nothing]).recall == [0.5, 0.125]
