import torch
from hypothesis import given
from hypothesis import strategies as st

from sar_edges.training.muon import Muon, orthogonalised


@given(st.integers(2, 24), st.booleans(), st.integers(-6, 6))
def test_singular_values_come_near_one(rows, tall, exponent):
    matrix = torch.randn(rows, 60, generator=torch.Generator().manual_seed(rows)) * 10.0**exponent
    values = torch.linalg.svdvals(orthogonalised((matrix.T if tall else matrix)[None]).float())
    assert values.min() > 0.6 and values.max() < 1.25


def test_it_fits_a_kernel_and_its_bias():
    torch.manual_seed(0)
    target, learner = (torch.nn.Conv2d(8, 8, 3) for _ in range(2))
    optimiser = Muon(
        learner.to(memory_format=torch.channels_last).parameters(), 0.02, weight_decay=0
    )
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, 200)
    for _ in range(200):
        image = torch.randn(8, 8, 8, 8)
        torch.nn.functional.mse_loss(learner(image), target(image).detach()).backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
    assert torch.allclose(learner.weight, target.weight, atol=0.01)
    assert torch.allclose(learner.bias, target.bias, atol=0.01)
