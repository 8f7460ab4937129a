"""An endless, seeded supply of speckled procedural scenes for training."""

from random import Random
from typing import Any

import torch
from torch import Tensor

from sar_edges.errors import RecipeError
from sar_edges.simulation.canvas import Canvas
from sar_edges.simulation.ground import Style, draw_ground
from sar_edges.simulation.imaging import draw_block_mean, draw_sensor, draw_validity, observe

Batch = tuple[Tensor, Tensor, Tensor]

SQUEEZES = ((2.4, 4.2), (2.8, 4.2), (1.0, 1.0), (1.0, 1.0), (0.6, 2.0))  # IW SLCs first
VIEWS = 6  # painting costs more than imaging, so each ground is imaged several times
PARCELS = 6
MAX_DETAILED = 10


class SceneSampler:
    """Batches of (amplitude, valid, labels), each of shape (size, 1, crop, crop).

    A batch depends only on the seed, the step and the size. Scenes are made for many steps at
    once and shuffled, so that each batch mixes sensors. `detailed` more grounds, beside the usual
    five, are strewn with parcels and seen only at many looks. Other options are those of `Style`.
    """

    def __init__(
        self,
        crop: int,
        device: torch.device | str = "cpu",
        seed: int = 0,
        detailed: int = 0,
        **options: Any,
    ) -> None:
        self.crop, self.device, self.seed = crop, torch.device(device), seed
        try:
            self.style = Style(**options)
            if detailed not in range(MAX_DETAILED + 1):
                raise ValueError(f"detailed must be a whole number up to {MAX_DETAILED}")
        except (TypeError, ValueError) as error:
            known = ", ".join([*vars(Style()), "detailed"])
            raise RecipeError(f"procedural scenes take the options {known}: {error}") from error
        self.kinds = [(each, 0) for each in SQUEEZES] + [((1.0, 1.0), PARCELS)] * int(detailed)
        self.round = len(self.kinds) * VIEWS  # the batches that are made at once
        self._round: tuple[int, int] | None = None
        self._scenes = torch.empty(0)

    def batch(self, step: int, size: int) -> Batch:
        number, place = divmod(step, self.round)
        if self._round != (number, size):
            self._round, self._scenes = (number, size), self._draw_round(number, size)
        amplitude, valid, labels = self._scenes[place * size : (place + 1) * size].split(1, 1)
        return amplitude, valid, labels

    def _draw_round(self, number: int, size: int) -> Tensor:
        random = Random(f"{self.seed}/{number}")
        generator = torch.Generator(self.device).manual_seed(random.getrandbits(63))
        views = []
        for squeeze, parcels in self.kinds:
            ground = draw_ground(Canvas(size, self.crop, generator, squeeze), self.style, parcels)
            for _ in range(VIEWS):
                dice = Canvas(size, self.crop, generator)
                gain = dice.log_uniform(0.7, 1.3)
                sensor = draw_block_mean(random) if parcels else draw_sensor(random, squeeze[0] > 2)
                reflectivity = 10 ** (ground.decibels * gain / 10)
                amplitude = observe(reflectivity, ground.points**gain, sensor, dice)
                valid = draw_validity(dice)
                labels = ground.labels(self.style, gain, sensor.looks).where(valid > 0, -1)
                view = torch.stack([amplitude * valid, valid, labels], 1)
                view = view.flip([axis for axis in (2, 3) if random.random() < 0.5])
                views.append(view.mT if random.random() < 0.06 else view)
        scenes = torch.cat(views)
        return scenes[torch.randperm(len(scenes), generator=generator, device=self.device)]
