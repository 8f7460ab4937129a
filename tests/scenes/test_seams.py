"""Joins in a Sentinel-1 product, as the whole pipeline sees them."""

from dataclasses import replace

import numpy as np
import pytest
from safe_products import SWATH_OVERLAP, Layout, write_product
from scipy.ndimage import label

import sar_edges

SLC = Layout(swaths=("IW1", "IW2"), bursts=4, lines=180, samples=700)
GRD = Layout(swaths=("IW1", "IW2"), grd=True, lines=600, samples=600, version="002.72")
CASES = [(SLC, SLC.samples - SWATH_OVERLAP // 2), (GRD, GRD.samples)]
MODELS = [{"model": "gr"}, {}]


def detect(tmp_path, layout, ground, options, speckle=True):
    def bordered(rows, cols):
        noise = (cols < 50 + 20 * (rows // 170 % 2)) | (cols > 1150) | (rows < 30)
        return np.select([cols < 15, noise], [0, 12], ground(rows, cols))

    path = tmp_path / "a.SAFE"
    write_product(path, layout, bordered if layout.grd else ground, {"IW2": 1.6}, speckle)
    return sar_edges.detect(path, **options)


@pytest.mark.parametrize("options", MODELS)
@pytest.mark.parametrize(("layout", "seam"), CASES)
def test_a_uniform_scene_has_no_edge(tmp_path, layout, seam, options):
    result = detect(tmp_path, layout, lambda rows, cols: 100, options)
    assert result.valid.mean() > 0.8
    # False alarms are the thresholds' affair: compare with the same speckle and no joins.
    plain = replace(layout, swaths=("IW1",), bursts=0, lines=600, samples=1200)
    control = sar_edges.detect(write_product(tmp_path / "plain.SAFE", plain), **options)
    assert result.edges.sum() < 1.5 * control.edges.sum() + 60
    assert result.edges[:, seam - 10 : seam + 10].sum() < 20


@pytest.mark.parametrize("options", MODELS)
@pytest.mark.parametrize(("layout", "seam"), CASES)
def test_a_line_across_the_joins_stays_whole_and_single(tmp_path, layout, seam, options):
    def offset(rows, cols):
        return cols - seam - (rows - 290)

    def coast(rows, cols):
        return np.where(offset(rows, cols) > 0, 300, 100)

    # One-look speckle breaks a line here and there, joins or none.
    result = detect(tmp_path, layout, coast, options, speckle=layout.grd)
    near = np.abs(offset(*np.indices(result.edges.shape))) < 8
    line = (result.edges & near)[70:520]
    assert label(line, np.ones((3, 3)))[1] == 1
    assert line.any(axis=1).all() and line.sum() < 1.5 * len(line)
    assert (result.edges & ~near).mean() < 3e-4
