"""Models as ONNX graphs, front end included."""

import io
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch

from sar_edges.detection.runners import open_session, run_graph
from sar_edges.errors import ModelError
from sar_edges.files import atomic_output
from sar_edges.models.metadata import model_info
from sar_edges.models.model import EdgeModel
from sar_edges.models.weights import load_model

OPSET = 18
TOLERANCE = 1e-3  # of strength, between onnxruntime and torch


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
    """A graph from `image` and `valid` to `strength`, for any batch and any aligned size.

    It is checked against torch on an image of another size than the one that it was traced with.
    """
    names, buffer = ["image", "valid", "strength"], io.BytesIO()
    image, valid = _example(model, 5, 3)
    frozen = model.for_inference()
    try:
        # The tracing exporter takes a tenth of the time of the newer one, which first runs feel.
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            torch.onnx.export(
                frozen,
                _example(model, 2, 4),
                buffer,  # type: ignore[arg-type]
                input_names=names[:2],
                output_names=names[2:],
                dynamic_axes={name: {0: "batch", 2: "height", 3: "width"} for name in names},
                opset_version=OPSET,
                dynamo=False,
            )
            expected = model(image, valid)[0, 0].numpy()
        session = open_session(buffer.getvalue(), threads=1)
        difference = np.abs(run_graph(session, image[0].numpy(), valid[0, 0].numpy()) - expected)
    except Exception as error:  # neither library's errors share a narrower base
        reason = str(error).partition("\n")[0]
        raise ModelError(f"{model.spec.architecture} cannot be exported: {reason}") from error
    if not difference.max() <= TOLERANCE:
        raise ModelError(f"the exported graph differs from torch by {difference.max():.2g}")
    return buffer.getvalue()


def _example(model: EdgeModel, rows: int, columns: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Noise with a step and a hole, some blocks high and wide."""
    block = 16 + -16 % model.alignment
    shape = (1, 3 if model.spec.front_end == "optical" else 1, rows * block, columns * block)
    image = 80 * torch.rand(shape, generator=torch.Generator().manual_seed(0))
    image[..., block:] *= 3
    valid = torch.ones_like(image[:, :1])
    valid[..., 4:12, 4:12] = 0
    return image * valid, valid
