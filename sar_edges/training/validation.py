"""Scoring a model on a fixed, seeded set, to choose among checkpoints."""

from collections.abc import Iterator

import numpy as np
import torch

from sar_edges.datasets.labels import Kind
from sar_edges.errors import InputError
from sar_edges.models.model import EdgeModel
from sar_edges.training.batches import Batch
from sar_edges.training.folder import RunFolder
from sar_edges.training.objective import Objective
from sar_edges.training.recipe import Recipe
from sar_edges.training.sources import for_validation, open_source


def ranking_score(scores: dict[str, float]) -> float:
    """Higher for a better model: by ODS or top-1 where there is one, else by the loss."""
    return scores.get("val_ods", scores.get("val_top1", -scores["val_loss"]))


class Validator:
    """Holds the validation set, and scores models on it."""

    def __init__(
        self, recipe: Recipe, device: torch.device, optical: bool, label_kind: Kind | None
    ) -> None:
        self.recipe = recipe = for_validation(recipe, label_kind)
        self.settings, self.classifies = recipe.validation, recipe.data.kind == "classes"
        try:
            self.source = open_source(recipe, device, optical)
        except InputError as error:
            raise InputError(
                f"{error} (for validation, which validation.times = 0 skips)"
            ) from error
        self.crops = recipe.validation.crops
        if self.classifies or not recipe.data.crop:  # each sample then has only one view
            self.crops = min(self.crops, self.source.count)
        self.draws = range(-(-self.crops // recipe.data.batch))
        self.kept = [] if self.classifies else list(self._batches())

    def _batches(self) -> Iterator[Batch]:
        for draw, batch in enumerate(self.source.batches(self.draws)):
            count = self.crops - draw * len(batch.image)
            yield Batch(batch.image[:count], batch.valid[:count], batch.labels[:count])

    @torch.no_grad()
    def score(self, model: EdgeModel, objective: Objective, folder: RunFolder) -> dict[str, float]:
        """The validation scores of a model in evaluation mode. Draws its predictions too."""
        sums, strengths = [], []
        for draw, batch in enumerate(self.kept or self._batches()):
            maps = objective.predict(model, batch)
            terms = [objective.label_loss(maps, batch.labels) * len(batch.labels)]
            if self.classifies:
                terms.append((maps[-1].argmax(1) == batch.labels).float().sum())
            elif draw == 0:
                folder.draw_samples(batch, maps[-1].sigmoid())
            if self.recipe.validates_by_ods:
                strengths.append(maps[-1][0, 0].sigmoid().nan_to_num().cpu().numpy())
            sums.append(torch.stack(terms))
        means = (torch.stack(sums).sum(0) / self.crops).tolist()
        scores = dict(zip(("val_loss", "val_top1"), means, strict=False))
        return scores | (self._ods(strengths) if strengths else {})

    def _ods(self, strengths: list[np.ndarray]) -> dict[str, float]:
        from sar_edges.evaluation.benchmark import Case, Protocol, score_cases  # loads numba

        protocol = Protocol(self.settings.tolerance)
        if self.recipe.data.kind == "rasters":
            protocol = Protocol(tolerance_pixels=self.settings.tolerance_pixels)
            truths = (batch.labels[0].cpu().numpy() for batch in self.kept)
        else:
            samples = (self.source.samples[self.source.chosen(draw)[0]] for draw in self.draws)
            truths = (sample.read_annotations() for sample in samples)
        cases = (
            Case("a validation image", {"model": strength}, truth)
            for truth, strength in zip(truths, strengths, strict=True)
        )
        scores = score_cases(cases, protocol)["model"]
        return {"val_ods": scores.ods, "val_threshold": scores.ods_threshold}
