"""An endless, seeded supply of speckled procedural scenes for training."""

import math
from random import Random
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import Dataset

from sar_edges.errors import RecipeError
from sar_edges.simulation import imaging
from sar_edges.simulation.canvas import Canvas
from sar_edges.simulation.dates import draw_dates
from sar_edges.simulation.ground import Ground, Style, draw_ground
from sar_edges.simulation.imaging import Sensor
from sar_edges.simulation.labels import draw_labels

SQUEEZES = ((2.4, 4.2), (2.8, 4.2), (1.0, 1.0), (1.0, 1.0), (0.6, 2.0))  # IW SLCs first
VIEWS = 6  # painting costs more than imaging, so each ground is imaged several times
RIM = 8  # painted round each crop, since focusing wraps round
PARCELS = 6
MAX_DETAILED = 10
MAX_STACKS = 24
MAX_CHANNELS = 20
MIRRORS = ((2, 3), (2,), (3,))


class Scenes(NamedTuple):
    """Images of shape (count, channels, H, W), zero where not valid, and one label for each."""

    amplitude: Tensor
    valid: Tensor
    labels: Tensor  # (count, 1, H, W) in 0..1, and -1 where no channel is valid
    whitened: Tensor  # the amplitude again, but whitened where the phase was kept


class SceneSampler:
    """Batches of procedural scenes, each of which depends only on the seed, the step and the size.

    Scenes are made for many steps at once and shuffled, so that each batch mixes sensors.
    `detailed` more grounds, beside the usual five, are strewn with parcels and seen only at many
    looks. Each ground is also imaged `stacks` times in several channels; such a batch holds fewer
    scenes. `phase` is the share of single-look images that keep their phase. Each batch comes
    again in up to 3 `mirrors`, which spares a CPU. `correlation` is the most that neighbours have
    before any resampling. Other options are those of `Style`.
    """

    def __init__(
        self,
        crop: int,
        device: torch.device | str = "cpu",
        seed: int = 0,
        detailed: int = 0,
        stacks: int = 0,
        phase: float = 0.0,
        mirrors: int = 0,
        correlation: float = 0.8,
        **options: Any,
    ) -> None:
        self.crop, self.device, self.seed = crop, torch.device(device), seed
        try:
            self.style = Style(**options)
            for name, count, most in (
                ("detailed", detailed, MAX_DETAILED),
                ("stacks", stacks, MAX_STACKS),
                ("mirrors", mirrors, len(MIRRORS)),
            ):
                if count not in range(most + 1):
                    raise ValueError(f"{name} must be a whole number up to {most}")
            if not (0 <= phase <= 1 and 0 <= correlation <= 0.95):
                raise ValueError("phase must lie in 0..1, and correlation in 0..0.95")
        except (TypeError, ValueError) as error:
            known = ", ".join(
                [*vars(Style()), "detailed", "stacks", "phase", "mirrors", "correlation"]
            )
            raise RecipeError(f"procedural scenes take the options {known}: {error}") from error
        self.stacks, self.phase, self.mirrors = int(stacks), phase, MIRRORS[: int(mirrors)]
        self.correlation = correlation
        self.kinds = [(each, 0) for each in SQUEEZES] + [((1.0, 1.0), PARCELS)] * int(detailed)
        # The batches from one making of scenes to the next.
        self.round = len(self.kinds) * (VIEWS + self.stacks) * (1 + len(self.mirrors))
        self._drawn: dict[tuple[int, int], list[Scenes]] = {}

    def batch(self, step: int, size: int) -> Scenes:
        number, place = divmod(step, self.round)
        place, age = divmod(place, 1 + len(self.mirrors))
        # Mirror images are of earlier rounds, or a network would learn a few grounds by heart.
        if (key := (number - age, size)) not in self._drawn:
            kept = [(number - each, size) for each in range(1 + len(self.mirrors))]
            self._drawn = {each: self._drawn[each] for each in kept if each in self._drawn}
            self._drawn[key] = self._draw_round(*key)
        batch = self._drawn[key][place]
        return Scenes(*(plane.flip(self.mirrors[age - 1]) for plane in batch)) if age else batch

    def _draw_round(self, number: int, size: int) -> list[Scenes]:
        random = Random(f"{self.seed}/{number}")
        generator = torch.Generator(self.device).manual_seed(random.getrandbits(63))

        def shuffled(count: int) -> Tensor:
            return torch.randperm(count, generator=generator, device=self.device)

        singles, stacks = [], []
        for squeeze, parcels in self.kinds:
            canvas = Canvas(size, self.crop + 2 * RIM, generator, squeeze)
            ground = draw_ground(canvas, self.style, parcels)
            for view in range(VIEWS + self.stacks):
                if parcels and view < VIEWS:
                    sensor = imaging.draw_block_mean(random)
                else:
                    stretched = squeeze[0] > 2 or random.random() < 0.15
                    sensor = imaging.draw_sensor(random, stretched, self.correlation)
                if view < VIEWS:
                    singles.append(self._view(ground, 1, sensor, random, generator))
                    continue
                channels = round(1.5 * (MAX_CHANNELS / 1.5) ** random.random())
                # Farmland comes first, since that is where dates tell the most.
                order = (ground.farmed.mean((1, 2)) + shuffled(size) / size).argsort(
                    descending=True
                )
                part = ground.part(order[: math.ceil(size / channels**0.65)])
                stacks.append(self._view(part, channels, sensor, random, generator))
        planes = [torch.cat(parts) for parts in zip(*singles, strict=True)]
        batches = stacks + [
            Scenes(*(plane[chosen] for plane in planes))
            for chosen in shuffled(len(planes[0])).split(size)
        ]
        random.shuffle(batches)
        return batches

    def _view(
        self,
        ground: Ground,
        channels: int,
        sensor: Sensor,
        random: Random,
        generator: torch.Generator,
    ) -> Scenes:
        count, side = ground.steps.shape[:2]
        dice, each = (Canvas(n, side, generator) for n in (count, count * channels))
        dates = draw_dates(ground, channels, dice)
        valid = imaging.draw_validity(dice)[:, None].expand_as(dates.steps)
        if channels > 1 and random.random() < 0.3:  # dates that miss part of the ground
            valid = valid * imaging.draw_validity(each).view_as(valid)
        reflectivity, points = 10 ** (dates.decibels.flatten(0, 1) / 10), dates.points.flatten(0, 1)
        inner = (..., slice(RIM, -RIM), slice(RIM, -RIM))
        valid = valid[inner]
        with_phase = random.random() < self.phase
        if sensor.is_single_look and (with_phase or random.random() < 0.5):
            samples = imaging.focus_complex(reflectivity, points, sensor.spectra, each)
            samples = samples[inner] * valid.flatten(0, 1)
            amplitude = samples.abs()
            assumed = imaging.misjudged(sensor.spectra, random)
            whitened = imaging.whiten(samples, assumed, each) if with_phase else amplitude
        else:
            amplitude = imaging.observe(reflectivity, points, sensor, each)[inner]
            if channels > 1 and random.random() < 0.15:  # a second sensor
                other = imaging.observe(reflectivity, points, imaging.draw_sensor(random), each)
                amplitude = torch.lerp(amplitude, other[inner], each.chance(0.5))
            whitened = amplitude
        images = [plane.reshape(valid.shape) for plane in (amplitude, whitened)]
        if channels > 1:  # coherent dates share their speckle
            repeated = dice.chance(dice.chance(0.06, (1, 1, 1)) * 0.8, (channels, 1, 1))
            repeated = repeated * (dates.steps.std(1).amax((1, 2)) < 1e-3).view(-1, 1, 1, 1)
            images = [torch.lerp(each, each[:, :1], repeated * valid[:, :1]) for each in images]
        labels = draw_labels(ground, self.style, sensor.looks, dates)[:, None][inner]
        labels = labels.where(valid.amax(1, keepdim=True) > 0, -1)
        axes, turned = [axis for axis in (2, 3) if random.random() < 0.5], random.random() < 0.06
        planes = (each.flip(axes) for each in (images[0] * valid, valid, labels, images[1] * valid))
        return Scenes(*(plane.mT if turned else plane for plane in planes))


class ProceduralScenes(Dataset):
    """`count` speckled scenes as a PyTorch data set of (amplitude, valid, labels), each (1, H, W).

    Options are those of a recipe's `[scenes]`. Scenes are made some dozens at a time and come
    shuffled, so read them in order, and change the `seed` for another epoch.
    """

    def __init__(self, count: int, size: int = 128, seed: int = 0, **options: Any) -> None:
        self.count, self.sampler = count, SceneSampler(size, "cpu", seed, **options)
        if self.sampler.stacks:
            raise RecipeError("ProceduralScenes gives single images; use SceneSampler for stacks")

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor, Tensor]:
        amplitude, valid, labels, _ = self.sampler.batch(range(self.count)[index], 1)
        return amplitude[0], valid[0], labels[0]
