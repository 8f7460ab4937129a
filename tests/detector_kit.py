"""Small scenes and models for the tests of detection."""

import numpy as np
import torch

from sar_edges.models.model import build_model
from sar_edges.models.spec import ModelSpec
from sar_edges.models.weights import save_model


def speckled(clean, seed=0):
    noise = np.random.default_rng(seed).exponential(size=np.shape(clean))
    return np.float32(clean * np.sqrt(noise))


def field_numbers(shape, count, seed=0):
    """A mosaic: the number of each pixel's nearest centre."""
    centres = np.random.default_rng(seed).uniform(0, shape, (count, 2))
    rows, columns = np.indices(shape)[..., None]
    return np.hypot(rows - centres[:, 0], columns - centres[:, 1]).argmin(-1)


def fields(shape, seed=0):
    """Speckled fields with a hole, as amplitude."""
    image = speckled(1.6 ** (field_numbers(shape, 20, seed) % 5), seed)
    image[shape[0] // 3 : shape[0] // 2, shape[1] // 4 : shape[1] // 2] = np.nan
    return image


def untrained(folder, architecture, front_end="gr", width=1 / 16, **options):
    """The weights file of a network whose random output is not flat."""
    torch.manual_seed(0)
    model = build_model(ModelSpec(architecture, front_end, width, options))
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += 0.05 * torch.randn_like(parameter)
    path = folder / f"{architecture}-{front_end}.safetensors"
    save_model(model, path)
    return path
