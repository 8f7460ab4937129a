"""Muon for convolutions: torch's takes matrices only, and leaves biases to another optimiser."""

from collections import defaultdict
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
            # One at a time, msmsfnet's 200 small kernels cost more to update than to train.
            by_shape = defaultdict(list)
            for kernel in group["params"]:
                if kernel.grad is not None and kernel.ndim >= 2 and min(kernel.shape[:2]) >= 8:
                    by_shape[kernel.shape].append(kernel)
            for kernels in by_shape.values():
                self._step_together(kernels, group["lr"], group["weight_decay"])
        return super().step(closure)

    def _step_together(self, kernels: list[Tensor], rate: float, decay: float) -> None:
        gradients: list[Any] = [kernel.grad for kernel in kernels]
        for kernel in kernels:
            if not self.state[kernel]:
                self.state[kernel]["momentum"] = torch.zeros_like(kernel)
            kernel.grad = None  # so that AdamW passes it over
        momenta = [self.state[kernel]["momentum"] for kernel in kernels]
        torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
        ahead = torch.cat(gradients).lerp_(torch.cat(momenta), MOMENTUM)
        matrices = ahead.reshape(len(kernels), len(kernels[0]), -1)
        steps = ahead.copy_(orthogonalised(matrices).reshape(ahead.shape)).chunk(len(kernels))
        torch._foreach_mul_(kernels, 1 - rate * decay)
        torch._foreach_sub_(kernels, steps, alpha=rate * ADAM_RMS * max(matrices.shape[1:]) ** 0.5)


def orthogonalised(matrices: Tensor) -> Tensor:
    """Matrices of shape (count, rows, columns), with all their singular values brought near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    linear, cubic, quintic = NEWTON_SCHULZ
    result = (matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp_min(1e-12)).bfloat16()
    for _ in range(5):
        gram = result @ result.mT
        higher = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        result = torch.baddbmm(result, higher, result, beta=linear)
    return result
