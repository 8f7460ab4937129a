from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sar_edges.detection.blending import _fade
from sar_edges.detection.layout import COMPACT_BYTES, SHARED_TILES, lay_out
from sar_edges.detection.tiling import Axis
from sar_edges.models.metadata import ModelInfo
from sar_edges.models.spec import ModelSpec

axes = st.lists(st.integers(0, 3000), min_size=3, max_size=3).map(sorted)
axes = axes.map(lambda ends: Axis(ends[0], ends[1] + 1, ends[2] + 1))


@given(axes, st.integers(16, 900), st.integers(0, 200), st.sampled_from([1, 4, 16]))
def test_spans_cover_an_axis_once_with_aligned_context(axis, side, margin, alignment):
    spans = axis.split(side, margin, alignment)
    given_pixels = [pixel for span in spans for pixel in range(span.start, span.stop)]
    assert given_pixels == list(range(axis.start, axis.stop))
    for start, stop, low, high in spans:
        assert 0 < stop - start <= side
        assert 0 <= low <= max(start - margin, 0) and low % alignment == 0
        assert high == axis.size or (stop + margin <= high < axis.size and high % alignment == 0)


@given(axes, st.integers(64, 900))
def test_the_weights_of_overlapping_spans_add_up_to_one(axis, side):
    spans, total = axis.overlapping(side, 64, 32, 16), np.zeros(axis.size)
    for index, span in enumerate(spans):
        total[span.start : span.stop] += _fade(spans, index)
    np.testing.assert_allclose(total[axis.start : axis.stop], 1, atol=1e-6)


@pytest.mark.parametrize("threads", [1, 2, 64])
@pytest.mark.parametrize("shape", [(13_500, 21_600), (135_000, 21_600), (15_000, 70_000)])
def test_memory_is_bounded_whatever_the_area_and_the_cores(shape, threads):
    info = ModelInfo(Path(), ModelSpec("compact", "ratio"), 106, 16, True, 1, 300_000)
    area = [Axis(0, size, size) for size in shape]
    layout = lay_out(info, *area, tile=None, threads=threads, on_gpu=False, pixel_bytes=7)
    height, width = (
        max(span.high - span.low for span in spans) for spans in (layout.rows, layout.columns)
    )
    bands, activations = (2 * height - 224) * shape[1] * 7, layout.workers * height * width * 88
    assert bands + activations / (SHARED_TILES if threads > 1 else 1) <= COMPACT_BYTES
    assert layout.workers + layout.threads - 1 == threads


@pytest.mark.parametrize("threads", [1, 2])
def test_a_long_margin_gets_tiles_that_are_not_mostly_margin(threads):
    info = ModelInfo(Path(), ModelSpec("compact", "wide-ratio"), 548, 16, True, 1, 1_300_000)
    area = Axis(0, 13_500, 13_500), Axis(0, 21_600, 21_600)
    layout = lay_out(info, *area, tile=None, threads=threads, on_gpu=False, pixel_bytes=7)
    assert layout.pixels_read < 2.5 * 13_500 * 21_600
