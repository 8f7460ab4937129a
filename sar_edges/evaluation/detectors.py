"""Models as plain functions of whole images, for scoring."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from sar_edges.detection.thinning import suppress
from sar_edges.models.metadata import model_info
from sar_edges.models.model import EdgeModel
from sar_edges.models.weights import load_model

BASELINE_ALPHAS = (2, 4, 8)


@dataclass(frozen=True)
class Detector:
    """A model on its device, with the name and suppression radius that it is scored under."""

    name: str
    model: EdgeModel
    radius: int
    device: torch.device

    @classmethod
    def load(
        cls,
        model: str | Path,
        alpha: float | None = None,
        radius: int | None = None,
        device: str = "cpu",
    ) -> "Detector":
        """A bundled model, a weights file or a run's folder. The radius defaults to its own."""
        name = str(model) if alpha is None else f"{model} α={alpha:g}"
        radius = radius or model_info(model, alpha).suppression_radius
        place = torch.device(device)
        return cls(name, load_model(model, alpha).to(place), radius, place)

    def __call__(self, amplitude: np.ndarray) -> np.ndarray:
        """The edge strength of one (H, W) image."""
        with torch.inference_mode():
            image = torch.as_tensor(amplitude, dtype=torch.float32, device=self.device)
            return self.model(image[None, None])[0, 0].cpu().numpy()

    def ridges(self, amplitude: np.ndarray) -> np.ndarray:
        """The edge strength after non-maximum suppression."""
        return suppress(self(amplitude), self.radius)


def gr_baselines(device: str = "cpu") -> list[Detector]:
    """GR at the three scales that a model is held against."""
    return [Detector.load("gr", alpha, device=device) for alpha in BASELINE_ALPHAS]
