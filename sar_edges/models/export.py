"""Models as ONNX graphs, front end included."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from sar_edges.errors import ModelError
from sar_edges.files import atomic_output
from sar_edges.models.graphs import GraphRuntime, read_graph
from sar_edges.models.metadata import model_info
from sar_edges.models.model import EdgeModel, build_model
from sar_edges.models.spec import ModelSpec
from sar_edges.models.weights import load_model

OPSET = 18
TOLERANCE = 1e-3  # between OpenVINO and torch


def export_model(
    model: str | Path, path: str | Path, *, alpha: float | None = None, overwrite: bool = False
) -> None:
    """Write a model's graph, with the margin, alignment and thresholds of its weights file."""
    info = model_info(model, alpha)
    if Path(path).exists() and Path(path).samefile(info.path):
        raise ModelError(f"{path} is the model itself; choose another output")
    with atomic_output(path, overwrite=overwrite) as partial:
        graph = onnx.load_from_string(to_onnx(load_model(model, alpha)))
        onnx.helper.set_model_props(graph, info.to_metadata())
        partial.write_bytes(graph.SerializeToString())


def to_onnx(model: EdgeModel) -> bytes:
    """A graph from `image` and `valid` to `strength`, for any batch and any aligned size."""
    names = ["image", "valid", "strength"]
    with _exporting(model):
        graph = _traced(
            model.for_inference(),
            example(model, 2, 4),
            input_names=names[:2],
            output_names=names[2:],
            dynamic_axes={name: {0: "batch", 2: "height", 3: "width"} for name in names},
        )
        check_graph(graph, model, "forward", example(model, 5, 3))
    return graph


def weightless_graphs(spec: ModelSpec) -> dict[str, bytes]:
    """The graphs that detection runs, for any aligned size. The weights are further inputs."""
    with torch.random.fork_rng(devices=[]):  # a caller's own random numbers stay as they were
        model = build_model(spec).eval()
        # Fresh tensors may be equal, and the exporter would make one input of them.
        for tensor in filter(torch.is_floating_point, model.network.state_dict().values()):
            tensor += 1e-3 * torch.randn_like(tensor)
    graphs = {}
    with _exporting(model):
        others = model.graph_inputs(*example(model, 5, 3))
        for name, inputs in model.graph_inputs(*example(model, 2, 4)).items():
            names = [f"input{index}" for index in range(len(inputs))]
            graphs[name] = _traced(
                _Method(model, name).eval(),
                inputs,
                input_names=names,
                dynamic_axes={each: {2: f"{each}_rows", 3: f"{each}_columns"} for each in names},
                export_params=False,
                do_constant_folding=False,
            )
            check_graph(graphs[name], model, name, others[name])
    return graphs


def check_graph(graph: bytes, model: EdgeModel, name: str, inputs: tuple[Tensor, ...]) -> None:
    """Refuse a graph whose outputs in OpenVINO differ from those of the model's method."""
    tensors = {key: tensor.numpy() for key, tensor in model.network.state_dict().items()}
    runtime = GraphRuntime({name: read_graph(graph, tensors)})
    with torch.no_grad():
        expected = getattr(model, name)(*inputs)
    outputs = runtime.run(name, *(each.detach().numpy() for each in inputs))
    pairs = zip(outputs, [expected] if isinstance(expected, Tensor) else expected, strict=True)
    difference = np.max([np.abs(ours - theirs.numpy()).max() for ours, theirs in pairs])
    if not difference <= TOLERANCE:
        raise ModelError(f"the exported graph differs from torch by {difference:.2g}")


def example(model: EdgeModel, rows: int, columns: int) -> tuple[Tensor, Tensor]:
    """An image of noise with a step and a hole, some blocks high and wide, and its validity."""
    block = 16 + -16 % model.alignment
    shape = (1, 3 if model.spec.front_end == "optical" else 1, rows * block, columns * block)
    image = 80 * torch.rand(shape, generator=torch.Generator().manual_seed(0))
    image[..., block:] *= 3
    valid = torch.ones_like(image[:, :1])
    valid[..., 4:12, 4:12] = 0
    return image * valid, valid


class _Method(nn.Module):
    def __init__(self, model: EdgeModel, name: str) -> None:
        super().__init__()
        self.model, self.name = model, name

    def forward(self, *inputs: Tensor) -> Any:
        return getattr(self.model, self.name)(*inputs)


@contextmanager
def _exporting(model: EdgeModel) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            yield
    except Exception as error:  # neither library's errors share a narrower base
        reason = str(error).partition("\n")[0]
        raise ModelError(f"{model.spec.architecture} cannot be exported: {reason}") from error


def _traced(module: nn.Module, inputs: tuple[Tensor, ...], **options: Any) -> bytes:
    # The tracing exporter takes a tenth of the time of the newer one, which first runs feel.
    buffer: Any = io.BytesIO()
    torch.onnx.export(module, inputs, buffer, opset_version=OPSET, dynamo=False, **options)
    return buffer.getvalue()
