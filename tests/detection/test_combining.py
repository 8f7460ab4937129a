import numpy as np
import pytest
from detector_kit import fields, speckled

import sar_edges
from bench.channels import f_scores


def detect(image, model="gr", **options):
    return sar_edges.detect(image, model, scale="amplitude", stack=image.ndim == 3, **options)


@pytest.mark.parametrize("model", ["gr", "compact"])
@pytest.mark.parametrize("case", ["the same", "opposite", "unrelated"])
def test_two_channels_score_better_than_either(model, case):
    first, second, both = f_scores(model, f"{case} contrasts", 640)
    assert both > max(first, second)


@pytest.mark.parametrize("model", ["gr", "compact"])
@pytest.mark.parametrize("seeds", [(0, 1), (0, 1, 2, 3, 4, 5), (0, 0, 0, 1)])
def test_the_false_alarm_rate_holds_even_for_dates_that_share_their_speckle(model, seeds):
    stack = np.stack([speckled(np.ones((500, 500)), seed) for seed in seeds])
    assert detect(stack, model, false_alarms=3e-3).edges.mean() < 6e-3


def test_the_channels_gains_do_not_matter():
    stack = np.stack([fields((150, 200), seed) for seed in (0, 1)])
    expected, result = detect(stack), detect(stack * np.float32([[[1024]], [[1 / 4096]]]))
    assert expected.edges.any() and (result.edges == expected.edges).all()


def test_one_date_given_twice_has_its_own_edges():
    image = fields((150, 200))
    once, twice = detect(image), detect(np.stack([image, image]))
    np.testing.assert_allclose(twice.strength, once.strength, atol=1e-6)
    assert twice.zones[0].threshold == pytest.approx(once.zones[0].threshold)
