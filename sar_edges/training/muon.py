"""Muon for convolutions: torch's takes matrices only, and leaves biases to another optimiser."""

from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.95
ADAM_RMS = 0.2  # steps are scaled to the size of Adam's, so that one rate serves both
# A quintic that drives singular values towards 1 as fast as it can, without quite settling.
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


class Muon(torch.optim.AdamW):
    """Steps along each kernel's orthogonalised momentum. Biases and thin layers get AdamW."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for kernel in group["params"]:
                if kernel.grad is None or kernel.ndim < 2 or min(kernel.shape[:2]) < 8:
                    continue
                state = self.state[kernel]
                if not state:
                    state["momentum"] = torch.zeros_like(kernel)
                state["momentum"].lerp_(kernel.grad, 1 - MOMENTUM)
                ahead = kernel.grad.lerp_(state["momentum"], MOMENTUM).flatten(1)
                size = group["lr"] * ADAM_RMS * max(ahead.shape) ** 0.5
                kernel.mul_(1 - group["lr"] * group["weight_decay"])
                kernel.sub_(orthogonalised(ahead).reshape(kernel.shape), alpha=size)
                kernel.grad = None  # so that AdamW passes it over
        return super().step(closure)


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with all its singular values brought near 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    linear, cubic, quintic = NEWTON_SCHULZ
    result = (matrix / matrix.norm().clamp_min(1e-12)).bfloat16()
    for _ in range(5):
        gram = result @ result.T
        higher = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        result = torch.addmm(result, higher, result, beta=linear)
    return result
