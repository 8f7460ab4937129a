"""What training lowers: the loss on the labels, with a teacher's help and a despeckling target."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional

from sar_edges.errors import RecipeError
from sar_edges.machine import has_bfloat16
from sar_edges.models.front_ends import LocalRatio
from sar_edges.models.model import EdgeModel, JointModel
from sar_edges.models.weights import load_model
from sar_edges.training.batches import Batch
from sar_edges.training.recipe import Recipe

DESPECKLING_BETA = 0.1  # the error in log amplitude above which its cost is linear


class Objective(nn.Module):
    """Maps a batch to its loss. The teacher is frozen, and is not among the submodules."""

    def __init__(self, model: EdgeModel, recipe: Recipe, device: torch.device) -> None:
        super().__init__()
        self.model, self.settings = model, recipe.loss
        self.has_despeckler = getattr(model.network, "auxiliary", False)
        if recipe.loss.auxiliary and (not self.has_despeckler or model.spec.front_end == "optical"):
            raise RecipeError(
                "loss.auxiliary needs a SAR model with model.options.auxiliary = true"
            )
        if recipe.scenes.get("stacks") and not isinstance(model, JointModel):
            raise RecipeError('scenes.stacks needs model.architecture = "joint"')
        name = recipe.loss.teacher
        self.teachers = [load_model(name).for_inference().to(device)] if name else []
        for teacher in self.teachers:
            if teacher.spec.front_end == "optical" and recipe.data.kind != "photographs":
                raise RecipeError('an optical loss.teacher needs data.kind = "photographs"')
            if teacher.spec.front_end != "optical" and model.spec.front_end == "optical":
                raise RecipeError("an optical model needs an optical loss.teacher")
        on_gpu = device.type == "cuda"
        capable = torch.cuda.get_device_capability(device)[0] >= 8 if on_gpu else has_bfloat16()
        self.mixed = {"auto": capable, "bfloat16": True, "float32": False}[recipe.run.precision]

    def forward(self, batch: Batch) -> Tensor:
        maps = self.predict(self.model, batch)
        loss = self.label_loss(maps, self._taught_labels(batch))
        if self.settings.auxiliary:
            loss = loss + self.settings.auxiliary * _despeckling_loss(maps[0], batch)
        return loss

    @contextmanager
    def statistics_kept(self) -> Iterator[None]:
        """Passes made within leave the batch norms' running statistics as they were."""
        statistics = [(buffer, buffer.clone()) for buffer in self.buffers()]
        yield
        for buffer, before in statistics:
            buffer.copy_(before)

    def predict(self, model: EdgeModel, batch: Batch) -> list[Tensor]:
        """A model's logits in float32, computed in the recipe's precision."""
        with torch.autocast(batch.image.device.type, torch.bfloat16, enabled=self.mixed):
            if batch.labels.ndim == 1:
                maps = model.network(model.features(batch.image, batch.valid))
            elif isinstance(model, JointModel):
                maps = model.logits(batch.image, batch.valid, batch.whitened)
            else:
                maps = model.logits(batch.image, batch.valid)
        return [each.float() for each in maps]

    def label_loss(self, maps: list[Tensor], labels: Tensor) -> Tensor:
        """The network's own loss, or plain cross-entropy on the fused map and the sides' mean."""
        if self.settings.kind == "network":
            return self.model.network.loss(maps, labels)
        edge = labels.clamp_min(0) * self.settings.edge_weight
        both = edge + 1 - labels.clamp_min(0)
        targets, counted = edge / both, both * (labels >= 0)
        *sides, fused = (
            functional.binary_cross_entropy_with_logits(each, targets, counted)
            for each in maps[self.has_despeckler :]
        )
        return fused + self.settings.sides * torch.stack(sides).mean() if sides else fused

    @torch.no_grad()
    def _taught_labels(self, batch: Batch) -> Tensor:
        labels = batch.labels
        for teacher in self.teachers:
            optical = teacher.spec.front_end == "optical"
            seen = batch.photograph if optical and batch.photograph is not None else batch.image
            strength = self.predict(teacher, batch._replace(image=seen))[-1].sigmoid()
            labels = labels.lerp(strength, self.settings.teacher_share).where(labels >= 0, labels)
        return labels


def _despeckling_loss(estimate: Tensor, batch: Batch) -> Tensor:
    """Smooth L1 to the logarithm of the clean amplitude over the speckled one's local mean."""
    assert batch.clean is not None
    height, width = estimate.shape[-2:]
    padding = (0, -width % LocalRatio.alignment, 0, -height % LocalRatio.alignment)
    padded = (functional.pad(plane.float(), padding) for plane in (batch.image, batch.valid))
    mean = LocalRatio().local_mean(*padded)[..., :height, :width]
    target = (batch.clean / mean).log().clamp(-3, 3)
    valid = batch.valid
    return functional.smooth_l1_loss(estimate * valid, target * valid, beta=DESPECKLING_BETA)
