"""The same ground on several dates, or in several polarisations."""

from typing import NamedTuple

from torch import Tensor

from sar_edges.simulation.canvas import Canvas, distance, inside
from sar_edges.simulation.ground import FIELDS, Ground


class Dates(NamedTuple):
    """Planes of shape (count, channels, H, W), as in `Ground`, and each channel's gain on dB."""

    decibels: Tensor
    points: Tensor
    steps: Tensor
    gains: Tensor


def draw_dates(ground: Ground, channels: int, dice: Canvas) -> Dates:
    """Channels in which contrasts fade, crops change, rain wets the ground and floods come."""
    each, gains = (channels, 1, 1), dice.log_uniform(0.7, 1.3)[:, None]
    if channels == 1:
        decibels, points, steps = (
            plane[:, None] for plane in (ground.decibels, ground.points, ground.steps)
        )
        return Dates(decibels * gains, points**gains, steps * gains, gains)

    uneven = dice.chance(0.7 / channels**0.5, (1, 1, 1))
    gains = gains * channels ** dice.uniform(-0.35, 0, (1, 1, 1))  # stacks are for faint edges
    gains = gains * (1 - uneven * dice.uniform(-0.6, 1.4, each).clamp(0, 1))
    # From fields that never change, to fields with new crops on every date.
    novelty = dice.uniform(-0.6, 1.8, (1, 1, 1)).clamp(0, 1)
    levels = ground.levels[:, None]
    fresh = dice.normal((channels, FIELDS, 1)) * levels.std(2, keepdim=True)
    changes = levels * ((1 - novelty**2).sqrt() - 1) + novelty * fresh
    fields = ground.fields.flatten(1)[:, None].expand(-1, channels, -1)
    crops = changes[..., 0].gather(2, fields).unflatten(2, ground.fields.shape[1:])

    shapes = dice.field(dice.log_uniform(30, 300), dice.uniform(2.6, 5), stretch=3)
    flooded = (inside(distance(shapes - dice.uniform(0.3, 2))) * dice.chance(0.15))[:, None]
    floods = flooded * dice.chance(0.4, each) * dice.uniform(-12, -3, (1, 1, 1))
    change = (crops + floods) * ground.farmed[:, None]

    weather = Canvas(dice.count * channels, dice.size, dice.generator)
    damp = weather.field(weather.log_uniform(8, 200), 3.5, stretch=4).view_as(change)
    damp = damp * dice.uniform(-0.6, 0.5, (1, 1, 1)).clamp_min(0) * (1 + ground.by_water[:, None])
    return Dates(
        (ground.decibels[:, None] + change) * gains + damp,
        ground.points[:, None] ** gains.clamp_min(0.5) * gains.clamp_max(1),
        (ground.steps[:, None] + change) * gains,
        gains,
    )
