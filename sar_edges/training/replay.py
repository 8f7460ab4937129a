"""A training pass recorded as a CUDA graph. A small network's kernels take longer to launch one
by one than to run."""

import torch
from torch import Tensor

from sar_edges.training.batches import Batch
from sar_edges.training.objective import Objective

WARM_UP_PASSES = 2  # cuDNN chooses its kernels in these, which a recording cannot hold


class RecordedPass:
    """Gives a batch's loss and sets the gradients. All batches must have the first one's shape."""

    def __init__(self, objective: Objective, first: Batch) -> None:
        self.inputs = Batch._make(None if each is None else each.clone() for each in first)
        self.graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        with objective.statistics_kept():
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                for _ in range(WARM_UP_PASSES):
                    objective(self.inputs).backward()
            torch.cuda.current_stream().wait_stream(stream)
        objective.zero_grad()
        # A data loader's thread may pin memory meanwhile.
        with torch.cuda.graph(self.graph, stream=stream, capture_error_mode="thread_local"):
            loss = objective(self.inputs)
            loss.backward()
        self.loss = loss.detach()
        self.gradients = [(parameter, parameter.grad) for parameter in objective.parameters()]

    def __call__(self, batch: Batch) -> Tensor:
        for recorded, given in zip(self.inputs, batch, strict=True):
            if recorded is not None and given is not None:
                recorded.copy_(given)
        self.graph.replay()
        for parameter, gradient in self.gradients:
            parameter.grad = gradient
        return self.loss.clone()
