"""A front end and a network, joined into a detector."""

import math
import pkgutil

import torch
from torch import Tensor, nn
from torch.nn import functional

from sar_edges.errors import ModelError
from sar_edges.models.architectures import ARCHITECTURES
from sar_edges.models.front_ends import FRONT_ENDS, FrontEnd, GradientByRatio
from sar_edges.models.joint import STRIDE, Joint
from sar_edges.models.network import Network
from sar_edges.models.spec import DEFAULT_ALPHA, ModelSpec
from sar_edges.models.thresholds import ThresholdTable


class GrAlone(Network):
    """No network: the logit is ln GR, so the strength is GR / (1 + GR)."""

    margin = 0
    alignment = 1

    def forward(self, features: Tensor) -> list[Tensor]:
        return [torch.log(features)]


class EdgeModel(nn.Module):
    """Maps an image of any size to edge strength.

    Images are (B, C, H, W) float32: amplitude at any gain or, for the optical front end, RGB in
    0..255. They are zero where `valid`, of shape (B, 1, H, W), is.
    """

    def __init__(self, spec: ModelSpec, front_end: FrontEnd, network: Network) -> None:
        super().__init__()
        self.spec = spec
        self.thresholds: ThresholdTable | None = None  # from its weights file
        self.front_end = front_end
        self.network = network
        self.alignment = math.lcm(front_end.alignment, network.alignment)
        self.margin = front_end.margin + network.margin

    def for_inference(self) -> "EdgeModel":
        """The same detector, with its network frozen and made faster. This one is left as it is."""
        return type(self)(self.spec, self.front_end, self.network.for_inference()).eval()

    def graph_inputs(self, image: Tensor, valid: Tensor) -> dict[str, tuple[Tensor, ...]]:
        """The methods that detection runs as graphs, with their inputs for an example image."""
        return {"forward": (image, valid)}

    def features(self, image: Tensor, valid: Tensor) -> Tensor:
        """The network's input, for a size that is a multiple of `alignment`."""
        # Ratios of sums need float32, whatever precision the network runs in.
        with torch.autocast(image.device.type, enabled=False):
            features = self.front_end(image, valid.to(image.dtype))
        return features.contiguous(memory_format=torch.channels_last)

    def logits(self, image: Tensor, valid: Tensor | None = None) -> list[Tensor]:
        """The side outputs and, last, the fused map."""
        valid = torch.ones_like(image[:, :1]) if valid is None else valid.to(image.dtype)
        if torch.jit.is_tracing() or torch.compiler.is_exporting():
            return self.network(self.features(image, valid))  # exported graphs take aligned sizes
        height, width = image.shape[-2:]
        padding = (0, -width % self.alignment, 0, -height % self.alignment)
        if any(padding):
            image, valid = functional.pad(image, padding), functional.pad(valid, padding)
        return [each[..., :height, :width] for each in self.network(self.features(image, valid))]

    def forward(self, image: Tensor, valid: Tensor | None = None) -> Tensor:
        return torch.sigmoid(self.logits(image, valid)[-1].float())


class JointModel(EdgeModel):
    """Maps the channels of an image, which are dates or polarisations, to one map of strength.

    `valid` may differ between channels. `whitened` is the amplitude after the processor's window
    was undone, which only complex data allow.
    """

    network: Joint

    def logits(
        self, image: Tensor, valid: Tensor | None = None, whitened: Tensor | None = None
    ) -> list[Tensor]:
        valid = torch.ones_like(image) if valid is None else valid.to(image.dtype)
        planes = [image, valid, image if whitened is None else whitened]
        if torch.jit.is_tracing():  # exported graphs take one channel of an aligned size
            return self.network(*self._inputs(*planes))
        count, channels, height, width = image.shape
        padding = (0, -width % self.alignment, 0, -height % self.alignment)
        planes = [each.expand_as(image).flatten(0, 1)[:, None] for each in planes]
        planes = [functional.pad(each, padding) for each in planes] if any(padding) else planes
        if channels == 1:
            fused = self.network(*self._inputs(*planes))[-1]
        else:
            terms = self.terms(*self._inputs(*planes), functional.avg_pool2d(planes[1], STRIDE))
            sums = [each.unflatten(0, (count, channels)).sum(1) for each in terms]
            fused = self.network.from_sums(sums)
        return [fused[..., :height, :width]]

    def forward(
        self, image: Tensor, valid: Tensor | None = None, whitened: Tensor | None = None
    ) -> Tensor:
        return torch.sigmoid(self.logits(image, valid, whitened)[-1].float())

    def graph_inputs(self, image: Tensor, valid: Tensor) -> dict[str, tuple[Tensor, ...]]:
        """Detection has a faster front end of its own, so these graphs start after it."""
        inputs = (*self._inputs(image, valid, image), functional.avg_pool2d(valid, STRIDE))
        return {"single": inputs[:2], "terms": inputs, "from_sums": tuple(self.terms(*inputs))}

    def single(self, ratios: Tensor, brightness: Tensor) -> Tensor:
        """The strength of one channel, from what the front end makes of it."""
        return torch.sigmoid(self.network(ratios, brightness)[-1].float())

    def terms(self, ratios: Tensor, brightness: Tensor, known: Tensor) -> list[Tensor]:
        """What one of several channels adds to the sums that `from_sums` takes."""
        return self.network.terms(ratios, brightness, known)

    def from_sums(self, *sums: Tensor) -> Tensor:
        """The strength, from the `terms` of all the channels added up."""
        return torch.sigmoid(self.network.from_sums(sums).float())

    def _inputs(self, image: Tensor, valid: Tensor, whitened: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast(image.device.type, enabled=False):
            ratios, brightness = self.front_end(image, valid, whitened)
        return ratios.contiguous(memory_format=torch.channels_last), brightness


def build_model(spec: ModelSpec) -> EdgeModel:
    """A model with fresh weights."""
    if spec.architecture == "gr":
        return EdgeModel(spec, GradientByRatio(spec.options.get("alpha", DEFAULT_ALPHA)), GrAlone())
    for kind, name, known in (
        ("architecture", spec.architecture, ARCHITECTURES),
        ("front end", spec.front_end, FRONT_ENDS),
    ):
        if name not in known:
            raise ModelError(f"unknown {kind} {name!r}; choose from {', '.join(known)}")
    if (spec.architecture == "joint") != (spec.front_end == "phase-ratio"):
        raise ModelError("the architecture joint and the front end phase-ratio go only together")
    front_end = FRONT_ENDS[spec.front_end]()
    network_class = pkgutil.resolve_name(ARCHITECTURES[spec.architecture])
    try:
        network = network_class(front_end.channels, spec.width, **spec.options)
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise ModelError(f"wrong options for {spec.architecture}: {error}") from error
    return (JointModel if isinstance(network, Joint) else EdgeModel)(spec, front_end, network)
