"""Models as plain functions of whole images, for scoring."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from sar_edges.detection.devices import choose_device
from sar_edges.detection.settings import Settings
from sar_edges.detection.thinning import suppress
from sar_edges.errors import InputError, ModelError
from sar_edges.models.metadata import model_info
from sar_edges.models.model import EdgeModel
from sar_edges.models.multiscale import at_scales
from sar_edges.models.weights import load_model

BASELINE_ALPHAS = (2, 4, 8)
MAX_PIXELS = 4096 * 4096  # an image passes through the network whole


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
        scales: Sequence[float] = (1,),
    ) -> "Detector":
        """A bundled model, a weights file or a run's folder. The radius defaults to its own."""
        info, loaded = model_info(model, alpha), load_model(model, alpha)
        if tuple(scales) != (1,) or loaded.network.crop:
            loaded = at_scales(loaded, scales)
        is_gr = info.spec.architecture == "gr"
        name = f"gr α={info.spec.options['alpha']:g}" if is_gr else str(model)
        place = torch.device(choose_device(info, Settings(device=device).device))
        radius = info.suppression_radius if radius is None else radius
        return cls(name, loaded.to(place), radius, place)

    @property
    def is_optical(self) -> bool:
        return self.model.spec.front_end == "optical"

    def maps(self, image: np.ndarray, valid: np.ndarray | None = None) -> np.ndarray:
        """The strength of each side output and, last, the fused map, from a (C, H, W) image."""
        if image[0].size > MAX_PIXELS:
            raise InputError(
                f"an image of {image[0].size:,} pixels is over the {MAX_PIXELS:,} that are scored "
                "whole; cut it into tiles"
            )
        valid = np.ones(image.shape[1:], bool) if valid is None else valid
        with torch.inference_mode():
            pixels, known = (
                torch.tensor(each[None], dtype=torch.float32, device=self.device)
                for each in (image, valid[None])
            )
            maps = torch.cat(self.model.logits(pixels, known), 1)[0].sigmoid() * known[0]
        if maps.isnan().any():
            raise ModelError(f"{self.name} gives values that are not numbers; train it again")
        return maps.cpu().numpy()

    def ridges(self, amplitude: np.ndarray, valid: np.ndarray | None = None) -> np.ndarray:
        """The fused strength of an (H, W) amplitude, after non-maximum suppression."""
        if self.is_optical:
            raise ModelError(f"{self.name} is an optical model, and this measure takes SAR images")
        strength = self.maps(amplitude[None], valid)[-1]
        return suppress(strength, self.radius) if self.radius else strength


def load_detectors(
    models: Sequence[str],
    alpha: float | None,
    radius: int | None,
    device: str,
    scales: Sequence[float],
) -> list[Detector]:
    """Load several models alike. `alpha` is for `gr`, and is refused if that is not among them."""
    takers = [model for model in models if model.lower() == "gr"] or models
    return [
        Detector.load(model, alpha if model in takers else None, radius, device, scales)
        for model in models
    ]


def gr_baselines(device: str = "cpu") -> list[Detector]:
    """GR at the three scales that a model is held against."""
    return [Detector.load("gr", alpha, device=device) for alpha in BASELINE_ALPHAS]
