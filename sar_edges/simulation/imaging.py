"""How radars and their processing chains turn procedural ground into images."""

import math
from dataclasses import dataclass
from random import Random

import torch
from torch import Tensor
from torch.nn import functional

from sar_edges.simulation.canvas import Canvas, blur, distance, smooth
from sar_edges.simulation.speckle import quick_speckle, speckle_field, weighted
from sar_edges.speckle import SENSORS, WHITE, WHITENING_REACH, Spectra, Spectrum


@dataclass(frozen=True)
class Sensor:
    looks: float
    spectra: Spectra
    resampling: float = 0  # the zoom of a later geocoding; 0 for none
    despeckling: float = 0  # the width in pixels of a later speckle filter; 0 for none

    @property
    def is_single_look(self) -> bool:
        """Whether its images are as they were focused, and so could have kept their phase."""
        return self.looks == 1 and not (self.resampling or self.despeckling)


def draw_sensor(random: Random, stretched: bool = False, correlation: float = 0.8) -> Sensor:
    """A sensor. Stretched pixels mostly mean a Sentinel-1 SLC; square ones can mean anything."""
    if stretched and random.random() < 0.85:
        return Sensor(1, SENSORS[random.choice(["iw1", "iw2", "iw3", "iw3", "iw3", "ew1"])])
    if not stretched and random.random() < 0.2:
        return Sensor(random.uniform(3.5, 5), SENSORS["iw-grd"])
    if not stretched and random.random() < 0.2:  # such as stripmap, or a geocoded SLC
        return Sensor(1, SENSORS[random.choice(["iw1", "iw2", "iw3", "stripmap"])])
    looks = 1 if random.random() < 0.2 else math.exp(random.uniform(0, math.log(60)))
    down = random.uniform(0, correlation)
    across = down if random.random() < 0.4 else random.uniform(0, correlation)
    window = random.uniform(0.55, 1)
    spectra = (Spectrum.with_correlation(down, window), Spectrum.with_correlation(across, window))
    spectra = WHITE if random.random() < 0.25 else spectra
    chain = random.random()
    if chain < 0.15:
        return Sensor(
            looks, spectra, resampling=random.uniform(0.8, 1.6 if spectra != WHITE else 3.3)
        )
    if chain < 0.3:
        return Sensor(min(looks, 6), spectra, despeckling=random.uniform(1, 2.5))
    return Sensor(looks, spectra)


def draw_block_mean(random: Random) -> Sensor:
    """A product averaged over blocks of pixels, which leaves many looks and white speckle."""
    top = 1000 if random.random() < 0.25 else 60
    return Sensor(math.exp(random.uniform(math.log(10), math.log(top))), WHITE)


def misjudged(spectra: Spectra, random: Random) -> Spectra:
    """The spectra as detection might estimate them."""
    down, across = (
        Spectrum(each.bandwidth, min(each.window + random.choice([0, 0, -0.07, 0.07]), 1))
        for each in spectra
    )
    return down, across


def focus(reflectivity: Tensor, points: Tensor, speckle: Tensor, spectra: Spectra) -> Tensor:
    """The intensity that a radar forms of (count, H, W) intensities, before any processing."""
    down, across = ([axis.response(lag) for lag in range(-6, 7)] for axis in spectra)
    return smooth(reflectivity, down[4:-4], across[4:-4]) * speckle + smooth(points, down, across)


def focus_complex(reflectivity: Tensor, points: Tensor, spectra: Spectra, dice: Canvas) -> Tensor:
    """A single-look complex image, sidelobes included. Its borders wrap round, so cut them off."""
    echoes, phases, noise = (
        speckle_field(reflectivity.shape, WHITE, dice.generator, dice.device) for _ in range(3)
    )
    echoes = echoes * reflectivity.sqrt() + phases.sgn() * points.sqrt()
    # The antenna's pattern does not taper thermal noise, so dark water has a flatter spectrum.
    flat = (Spectrum(spectra[0].bandwidth), spectra[1])
    noise = weighted(noise, flat) * dice.log_uniform(0.03, 0.3) * dice.chance(0.4)
    signal = weighted(torch.fft.fft2(echoes, norm="ortho"), spectra)
    return torch.fft.ifft2(signal + noise, norm="ortho")


def whiten(samples: Tensor, spectra: Spectra, dice: Canvas) -> Tensor:
    """The amplitude of complex images after the filter with which detection adds looks."""
    height, width = samples.shape[-2:]
    # Where two bursts meet, the samples on either side have unrelated phases.
    seam = dice.uniform(0, 8 * height)
    below = torch.arange(height, device=dice.device)[:, None] > seam
    turn = torch.arange(width, device=dice.device) * dice.uniform(-0.1, 0.1) + dice.uniform(0, 7)
    framed = functional.pad(samples * torch.exp(1j * turn * below), [WHITENING_REACH] * 4)
    for axis, length, spectrum in ((-2, height, spectra[0]), (-1, width, spectra[1])):
        taps = spectrum.whitening().tolist()
        total = framed.narrow(axis, 0, length) * taps[0]
        for offset, tap in enumerate(taps[1:], 1):
            total.add_(framed.narrow(axis, offset, length), alpha=tap)
        framed = total
    return framed.abs()


def observe(reflectivity: Tensor, points: Tensor, sensor: Sensor, dice: Canvas) -> Tensor:
    """The amplitude that a sensor and its processing deliver, now and then quantised or clipped."""
    intensity = focus(reflectivity, points, _speckle(sensor, dice), sensor.spectra)
    if sensor.despeckling:
        intensity = _lee_filter(intensity, sensor)
    return _quantise(intensity, dice)


def draw_validity(dice: Canvas) -> Tensor:
    """Masks with margins, swath edges, holes and lone missing pixels; most are all valid."""
    offset = dice.uniform(0, 0.5) * dice.size
    margin = torch.where(dice.chance(0.5) > 0, dice.x, dice.y) * dice.sign() > offset
    outside = distance(dice.line(dice.log_uniform(0.1, 10))) > 0
    holes = dice.field(dice.log_uniform(3, 100)) > dice.uniform(0.7, 2.5)
    lone = dice.uniform(shape=(dice.size, dice.size)) < dice.log_uniform(1e-4, 5e-2)
    masks = ((margin, 0.08), (outside, 0.06), (holes, 0.06), (lone, 0.02))
    return torch.stack([1 - mask * dice.chance(share) for mask, share in masks]).prod(0)


def _speckle(sensor: Sensor, dice: Canvas) -> Tensor:
    size = dice.size
    noise = quick_speckle((dice.count, size, size), sensor.looks, sensor.spectra, dice.generator)
    if sensor.resampling:
        angle = dice.uniform(-0.5, 0.5)
        x, y = (axis * 2 / (size * sensor.resampling) for axis in (dice.x, dice.y))
        grid = torch.stack(
            [x * angle.cos() - y * angle.sin(), x * angle.sin() + y * angle.cos()], -1
        )
        nearest, bilinear = (
            functional.grid_sample(noise[:, None], grid, mode, "reflection", False)[:, 0]
            for mode in ("nearest", "bilinear")
        )
        noise = torch.lerp(bilinear, nearest, dice.chance(0.4))
    return noise


def _lee_filter(intensity: Tensor, sensor: Sensor) -> Tensor:
    """Smooth where the variance is that of speckle, and keep the pixel where it is more."""
    mean = blur(intensity, sensor.despeckling)
    variation = blur(intensity**2, sensor.despeckling) / mean**2 - 1
    detail = (1 - 1 / (sensor.looks * variation.clamp_min(1e-6))).clamp_min(0)
    return torch.lerp(mean, intensity, detail / (1 + 1 / sensor.looks))


def _quantise(intensity: Tensor, dice: Canvas) -> Tensor:
    """Round some scenes' amplitude or intensity to whole numbers, and clip others to 8 bits."""
    amplitude, kind = intensity.sqrt(), dice.uniform()
    unit = dice.log_uniform(12, 100)
    rounded = torch.where(
        kind < 0.08, (amplitude * unit).round() / unit, ((intensity * unit).round() / unit).sqrt()
    )
    clipped = amplitude.clamp(dice.uniform(-0.3, 0.3).clamp_min(0), dice.uniform(2.2, 5))
    return torch.where(kind < 0.14, rounded, torch.where(kind < 0.2, clipped, amplitude))
