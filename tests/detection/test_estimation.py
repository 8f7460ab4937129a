import numpy as np
import pytest
import torch
from scipy import ndimage

from sar_edges.detection.estimation import CAUTIOUS, estimate_speckle
from sar_edges.scenes import ReadOptions, open_scene
from sar_edges.simulation.speckle import add_speckle
from sar_edges.speckle import SENSORS


def estimate(source):
    with open_scene(source, ReadOptions(scale="amplitude")) as scene:
        return estimate_speckle(scene)


def speckled(ground, looks, sensor):
    generator = torch.Generator().manual_seed(0)
    return add_speckle(torch.tensor(ground).float(), looks, SENSORS[sensor], generator).numpy()


def assert_found(found, looks, sensor, tolerance):
    assert found.looks == pytest.approx(looks, rel=2 * tolerance)
    expected = [axis.correlation() for axis in SENSORS[sensor]]
    assert [found.row_correlation, found.column_correlation] == pytest.approx(
        expected, abs=tolerance
    )


@pytest.mark.parametrize(
    ("looks", "sensor"), [(1, "iw1"), (1, "ew1"), (4.4, "iw-grd"), (30, "white")]
)
def test_edges_and_point_targets_do_not_move_the_estimate(looks, sensor):
    random = np.random.default_rng(0)
    ground = np.kron(10 ** random.normal(0, 0.2, (6, 6)), np.ones((75, 75)))
    ground[random.random(ground.shape) < 3e-4] *= 50
    assert_found(estimate(speckled(ground, looks, sensor)), looks, sensor, 0.04)


@pytest.mark.parametrize("gain", [1e-12, 1e12])
def test_gain_does_not_matter(gain):
    image = speckled(np.ones((128, 128)), 3, "iw2")
    assert vars(estimate(image * gain)) == pytest.approx(vars(estimate(image)), rel=1e-3)


def test_a_narrow_swath_in_a_large_empty_scene_is_found():
    image = np.full((2500, 2500), np.nan, np.float32)
    image[:, 160:420] = speckled(np.ones((2500, 260)), 4, "white")
    assert_found(estimate(image), 4, "white", 0.03)


def test_filtering_shows_as_more_looks_and_more_correlation():
    intensity = ndimage.uniform_filter(speckled(np.ones((384, 384)), 1, "white") ** 2, 3)
    found = estimate(np.sqrt(intensity))
    assert found.looks == pytest.approx(9, rel=0.1)
    assert found.row_correlation > 0.6


def test_too_few_pixels_give_the_cautious_guess():
    assert estimate(np.ones((3, 3))) == CAUTIOUS


def test_a_real_single_look_scene(data_dir):
    assert_found(estimate(data_dir / "s1-slc-stacks" / "ramb_1.npy"), 1, "iw3", 0.04)
