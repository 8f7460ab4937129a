"""Fully developed speckle, white or shaped by a sensor's spectrum, on any device."""

import math
from functools import lru_cache

import numpy as np
import torch
from scipy.fft import next_fast_len
from torch import Tensor

from sar_edges.errors import UsageError
from sar_edges.speckle import SENSORS, WHITE, Spectra, Spectrum

MAX_LOOKS = 1000
GUARD = 8  # the FFT wraps round: spare samples keep opposite borders independent


def add_speckle(
    amplitude: Tensor,
    looks: float = 1,
    sensor: Spectra | str = WHITE,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Multiply an amplitude of shape (..., H, W) by speckle whose mean intensity is 1.

    `sensor` is a name, such as "iw2" or "iw-grd", or the spectra along azimuth and range.
    """
    noise = speckle_intensity(amplitude.shape, looks, _spectra(sensor), generator, amplitude.device)
    return amplitude * noise.sqrt_()


def add_complex_speckle(
    amplitude: Tensor, sensor: Spectra | str = WHITE, generator: torch.Generator | None = None
) -> Tensor:
    """A single-look complex image of an amplitude of shape (..., H, W)."""
    return amplitude * speckle_field(amplitude.shape, _spectra(sensor), generator, amplitude.device)


def _spectra(sensor: Spectra | str) -> Spectra:
    if not isinstance(sensor, str):
        return sensor
    if sensor.lower() not in SENSORS:
        raise UsageError(f"no sensor {sensor!r}; choose from {', '.join(SENSORS)}")
    return SENSORS[sensor.lower()]


def speckle_field(
    shape: tuple[int, ...],
    spectra: Spectra = WHITE,
    generator: torch.Generator | None = None,
    device: torch.device | str = "cpu",
) -> Tensor:
    """Circular complex Gaussian noise of unit power, filtered along the last two axes."""
    if spectra == WHITE:
        return torch.randn(shape, dtype=torch.complex64, generator=generator, device=device)
    *batch, height, width = shape
    rows, columns = next_fast_len(height + GUARD), next_fast_len(width + GUARD)
    # White noise is as white in frequency, so it is drawn there and one transform is enough.
    noise = speckle_field((*batch, rows, columns), WHITE, generator, device)
    return torch.fft.ifft2(weighted(noise, spectra), norm="ortho")[..., :height, :width]


def weighted(spectrum: Tensor, spectra: Spectra) -> Tensor:
    """Apply a processor's windows to a 2-D spectrum in place. They keep white noise's power."""
    rows, columns = spectrum.shape[-2:]
    down = _gains(spectra[0], rows, spectrum.device)
    return spectrum.mul_(down[:, None] * _gains(spectra[1], columns, spectrum.device))


def speckle_intensity(
    shape: tuple[int, ...],
    looks: float = 1,
    spectra: Spectra = WHITE,
    generator: torch.Generator | None = None,
    device: torch.device | str = "cpu",
) -> Tensor:
    """Intensity of mean 1 and variance 1 / `looks`, which need not be a whole number."""
    if not 1 <= looks <= MAX_LOOKS:
        raise UsageError(f"looks must lie between 1 and {MAX_LOOKS}, not {looks}")
    if spectra == WHITE and looks > 1:
        shapes = torch.full(shape, float(looks), device=device)
        return torch._standard_gamma(shapes, generator) / looks
    total = torch.zeros(shape, device=device)
    for weight in look_weights(looks):
        if spectra == WHITE:
            uniform = torch.rand(shape, generator=generator, device=device)
            total.sub_(uniform.neg_().log1p_(), alpha=weight)
        else:
            field = speckle_field(shape, spectra, generator, device)
            total.addcmul_(field.real, field.real, value=weight)
            total.addcmul_(field.imag, field.imag, value=weight)
    return total


def quick_speckle(
    shape: tuple[int, ...], looks: float, spectra: Spectra, generator: torch.Generator
) -> Tensor:
    """`speckle_intensity` at a cost that stops growing at a few looks, and very nearly as exact."""
    drawn = min(looks, 4)
    noise = speckle_intensity(shape, drawn, spectra, generator, generator.device)
    if looks == drawn:
        return noise
    # The cube root of a gamma variable is nearly normal, so more looks only narrow it.
    deviation = (noise ** (1 / 3) - 1 + 1 / (9 * drawn)) * math.sqrt(drawn / looks)
    return (1 - 1 / (9 * looks) + deviation) ** 3


def look_weights(looks: float) -> list[float]:
    """Weights that sum to 1 and whose squares sum to 1 / `looks`: all equal but a lighter last."""
    count = math.ceil(looks)
    if count == 1:
        return [1.0]
    weight = (1 + math.sqrt((count / looks - 1) / (count - 1))) / count
    return [weight] * (count - 1) + [1 - weight * (count - 1)]


@lru_cache(maxsize=1024)
def _gains(spectrum: Spectrum, length: int, device: torch.device) -> Tensor:
    gains = spectrum.weights(np.fft.fftfreq(length))
    return torch.tensor(gains / np.sqrt(np.mean(gains**2)), dtype=torch.float32, device=device)
