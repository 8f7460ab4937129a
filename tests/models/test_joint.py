import pytest
import torch

from sar_edges.errors import ModelError
from sar_edges.models.model import build_model
from sar_edges.models.multiscale import at_scales
from sar_edges.models.spec import ModelSpec


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    model = build_model(ModelSpec("joint", "phase-ratio", 0.25)).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter.add_(0.05 * torch.randn_like(parameter))
    return model


def speckle(*shape):
    return torch.rand(1, *shape, generator=torch.Generator().manual_seed(1)).log().neg().sqrt()


def test_neither_the_order_of_channels_nor_their_gains_matter(model):
    image = speckle(3, 50, 70)
    other = image.flip(1) * torch.tensor([1e-4, 1, 300]).view(3, 1, 1)
    assert model(image).shape == (1, 1, 50, 70)
    torch.testing.assert_close(model(other), model(image), atol=1e-5, rtol=1e-3)


def test_a_channel_with_no_valid_pixel_changes_nothing(model):
    valid = torch.tensor([1.0, 0.0]).view(1, 2, 1, 1).expand(1, 2, 48, 48)
    image = speckle(2, 48, 48) * valid
    torch.testing.assert_close(model(image, valid), model(image[:, :1]), atol=1e-4, rtol=2e-2)


@pytest.mark.parametrize("channels", [1, 2])
def test_nothing_beyond_the_margin_reaches_a_tile(model, channels):
    image, rim = speckle(channels, 32, 448), model.margin
    part = model(image[..., 64:384])[..., rim:-rim]
    torch.testing.assert_close(part, model(image)[..., 64 + rim : 384 - rim], atol=1e-7, rtol=1e-5)


def test_it_runs_at_several_scales(model):
    image = speckle(1, 50, 70)
    torch.testing.assert_close(at_scales(model, [1])(image), model(image), atol=1e-5, rtol=1e-3)
    assert at_scales(model)(image).shape == image.shape


def test_it_takes_no_other_front_end():
    with pytest.raises(ModelError, match="phase-ratio"):
        build_model(ModelSpec("joint", "gr"))
