"""An endless, seeded supply of speckled procedural scenes for training."""

from random import Random
from typing import Any

import torch
from torch import Tensor

from sar_edges.errors import RecipeError
from sar_edges.simulation.canvas import Canvas
from sar_edges.simulation.ground import Style, draw_ground
from sar_edges.simulation.imaging import draw_sensor, draw_validity, observe

Batch = tuple[Tensor, Tensor, Tensor]

SQUEEZES = ((2.4, 4.2), (2.8, 4.2), (1.0, 1.0), (1.0, 1.0), (0.6, 2.0))  # IW SLCs first
VIEWS = 6  # painting costs more than imaging, so each ground is imaged several times
ROUND = len(SQUEEZES) * VIEWS  # the batches that are made at once


class SceneSampler:
    """Batches of (amplitude, valid, labels), each of shape (size, 1, crop, crop).

    A batch depends only on the seed, the step and the size. Scenes are made for many steps at
    once and shuffled, so that each batch mixes sensors. Other options are `Style`'s.
    """

    def __init__(
        self,
        crop: int,
        device: torch.device | str = "cpu",
        seed: int = 0,
        many_looks: float = 0,
        **options: Any,
    ) -> None:
        self.crop, self.device, self.seed = crop, torch.device(device), seed
        try:
            self.style, self.many_looks = Style(**options), many_looks
            if not 0 <= many_looks <= 1:
                raise ValueError("many_looks must lie in 0..1")
        except (TypeError, ValueError) as error:
            known = ", ".join([*vars(Style()), "many_looks"])
            raise RecipeError(f"procedural scenes take the options {known}: {error}") from error
        self._round: tuple[int, int] | None = None
        self._scenes = torch.empty(0)

    def batch(self, step: int, size: int) -> Batch:
        number, place = divmod(step, ROUND)
        if self._round != (number, size):
            self._round, self._scenes = (number, size), self._draw_round(number, size)
        amplitude, valid, labels = self._scenes[place * size : (place + 1) * size].split(1, 1)
        return amplitude, valid, labels

    def _draw_round(self, number: int, size: int) -> Tensor:
        random = Random(f"{self.seed}/{number}")
        generator = torch.Generator(self.device).manual_seed(random.getrandbits(63))
        views = []
        for squeeze in SQUEEZES:
            ground = draw_ground(Canvas(size, self.crop, generator, squeeze), self.style)
            for _ in range(VIEWS):
                dice = Canvas(size, self.crop, generator)
                gain = dice.log_uniform(0.7, 1.3)
                sensor = draw_sensor(random, squeeze[0] > 2, self.many_looks)
                reflectivity = 10 ** (ground.decibels * gain / 10)
                amplitude = observe(reflectivity, ground.points**gain, sensor, dice)
                valid = draw_validity(dice)
                labels = ground.labels(self.style, gain, sensor.looks).where(valid > 0, -1)
                view = torch.stack([amplitude * valid, valid, labels], 1)
                view = view.flip([axis for axis in (2, 3) if random.random() < 0.5])
                views.append(view.mT if random.random() < 0.06 else view)
        scenes = torch.cat(views)
        return scenes[torch.randperm(len(scenes), generator=generator, device=self.device)]
