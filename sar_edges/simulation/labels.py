"""Soft labels of procedural ground, which rise with an edge's contrast and with its worth."""

import torch
from torch import Tensor
from torch.nn import functional

from sar_edges.simulation.canvas import blur, slope
from sar_edges.simulation.dates import Dates
from sar_edges.simulation.ground import Ground, Style

BROAD_FULL_CONTRAST = 6.0
# Contrasts add over channels by this norm. A flat channel then takes nothing away, and each further
# date makes a fainter edge worth drawing, though not quite as fast as it makes one visible.
CHANNEL_NORM = 2.5


def draw_labels(
    ground: Ground, style: Style, looks: float = 1, dates: Dates | None = None
) -> Tensor:
    """Labels in 0..1 of shape (count, H, W), for the ground itself or for several dates of it."""
    profile, contrast, broad = edge_contrasts(ground, dates)
    # The less speckle, the more fine detail counts.
    channels = 1 if dates is None else dates.steps.shape[1]
    share = style.broad_share / (looks * channels) ** (0.45 + style.sharpening)
    worth = style.land_label * (1 - share + share * (1 - torch.exp(-broad / BROAD_FULL_CONTRAST)))
    worth = worth * (1 + ground.by_water * (1 / max(style.land_label, 1e-6) - 1))
    worth = worth + ground.by_buildings * (style.building_label - worth)
    grade = worth * (1 - torch.exp(-contrast / style.full_contrast))
    return blur(profile * grade, style.label_blur / looks**style.sharpening)


def edge_contrasts(ground: Ground, dates: Dates | None) -> tuple[Tensor, Tensor, Tensor]:
    """A profile that is 1 on an edge, and that edge's contrast and broad contrast in dB."""
    steps, gain = ground.steps[:, None], torch.ones_like(ground.steps[:, :1, :1])
    if dates is not None:
        steps, gain = dates.steps, dates.gains.norm(CHANNEL_NORM, 1)
    # This factor makes the crest of the ridge along a jump as high as the jump.
    rises = slope(blur(steps.flatten(0, 1), 0.8)).view_as(steps) * 2.75
    rise = torch.maximum(rises.norm(CHANNEL_NORM, 1), ground.stripes * gain)
    contrast = functional.max_pool2d(rise, 3, 1, 1)
    return (rise / contrast.clamp_min(1e-3)) ** 2, contrast, ground.broad_contrast * gain
