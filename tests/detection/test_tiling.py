import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sar_edges.detection import layout
from sar_edges.detection.blending import _fade
from sar_edges.detection.predictors import Predictor
from sar_edges.detection.tiling import Axis, round_up

axes = st.lists(st.integers(0, 3000), min_size=3, max_size=3).map(sorted)
axes = axes.map(lambda ends: Axis(ends[0], ends[1] + 1, ends[2] + 1))


@given(axes, st.integers(16, 900), st.integers(0, 200), st.sampled_from([1, 4, 16]))
def test_spans_cover_an_axis_once_with_aligned_context(axis, side, margin, alignment):
    spans = axis.split(side, margin, alignment)
    given_pixels = [pixel for span in spans for pixel in range(span.start, span.stop)]
    assert given_pixels == list(range(axis.start, axis.stop))
    for start, stop, low, high in spans:
        assert start < stop and high - low <= side + 2 * round_up(margin, alignment)
        assert 0 <= low <= max(start - margin, 0) and low % alignment == 0
        assert high == axis.size or (stop + margin <= high < axis.size and high % alignment == 0)
    assert len({round_up(high - low, alignment) for _, _, low, high in spans}) == 1


@given(axes, st.integers(64, 900))
def test_the_weights_of_overlapping_spans_add_up_to_one(axis, side):
    spans, total = axis.overlapping(side, 64, 32, 16), np.zeros(axis.size)
    for index, span in enumerate(spans):
        total[span.start : span.stop] += _fade(spans, index)
    np.testing.assert_allclose(total[axis.start : axis.stop], 1, atol=1e-6)


def layout_of(shape, threads, margin=128, pixel_bytes=40, **more):
    predictor = Predictor(None, margin, 32, pixel_bytes, 1, None, **more)
    area = tuple(Axis(0, size, size) for size in shape)
    options = {"tile": None, "threads": threads, "sample_bytes": 4, "result_bytes": 2}
    result = layout.lay_out(predictor, margin, area, **options)
    sides = [max(s.high - s.low for s in spans) for spans in (result.rows, result.columns)]
    return result, sides[0] * (shape[1] * 4 + result.workers * sides[1] * pixel_bytes), sides


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("shape", [(13_500, 21_600), (135_000, 21_600), (15_000, 70_000)])
def test_memory_is_bounded_whatever_the_area(shape, threads):
    result, memory, _ = layout_of(shape, threads)
    assert memory <= layout.BUDGETS[1][0] and result.waste < 2.2
    assert (result.workers, result.threads) == (threads, 1)


def test_tiles_in_flight_grow_with_the_cores_and_the_memory_that_is_allowed(monkeypatch):
    monkeypatch.setattr(layout, "free_memory", lambda: 64 * 2**30)
    assert layout_of((13_500, 21_600), 64)[0].workers == 64
    monkeypatch.setattr(layout, "free_memory", lambda: 2 * 2**30)
    result, memory, _ = layout_of((13_500, 21_600), 64)
    assert memory <= 2**30 and result.workers * result.threads >= 64 > result.workers > 2


@pytest.mark.parametrize("threads", [1, 2])
def test_a_long_margin_gets_tiles_that_are_not_mostly_margin(threads, monkeypatch):
    monkeypatch.setattr(layout, "free_memory", lambda: 64 * 2**30)
    assert layout_of((13_500, 21_600), threads, 548, 128)[0].waste < 2.6


@pytest.mark.parametrize("gib", [1, 8])
def test_tiles_fit_the_free_memory_of_a_gpu(gib):
    *_, sides = layout_of((13_500, 21_600), 16, 128, 300, device_bytes=gib * 2**30)
    assert gib * 2**30 / 20 < 300 * sides[0] * sides[1] < gib * 2**30 / 2
