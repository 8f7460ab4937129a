"""Descriptions of speckle, shared by the readers, the simulator and the thresholds."""

from dataclasses import dataclass
from functools import cache

import numpy as np


@dataclass(frozen=True)
class Speckle:
    """Equivalent looks, and the correlation of intensity with the next row and the next column."""

    looks: float = 1.0
    row_correlation: float = 0.0
    column_correlation: float = 0.0

    @property
    def lengths(self) -> np.ndarray:
        """The `correlation_length` down the rows and along them."""
        return correlation_length(np.array([self.row_correlation, self.column_correlation]))

    @property
    def looks_per_pixel(self) -> float:
        """The looks that each pixel adds to a mean over many."""
        return self.looks / self.lengths.prod()


def correlation_length(neighbours: float | np.ndarray) -> np.ndarray:
    """The correlation summed over all lags, which is the samples per independent one.

    A radar's correlation falls nearly as a Gaussian, so that of neighbours sets the rest.
    """
    return np.power.outer(neighbours, np.arange(-12, 13) ** 2).sum(-1)


@dataclass(frozen=True)
class Spectrum:
    """The processor's filter along one axis. The default leaves speckle white."""

    bandwidth: float = 1.0  # as a share of the sampling rate
    window: float = 1.0  # Hamming coefficient

    def weights(self, frequencies: np.ndarray) -> np.ndarray:
        """The filter's gain at frequencies in cycles per sample."""
        taper = self.window + (1 - self.window) * np.cos(2 * np.pi * frequencies / self.bandwidth)
        return np.where(np.abs(frequencies) <= self.bandwidth / 2, taper, 0.0)

    def correlation(self, lag: float = 1) -> float:
        """The correlation of intensity between samples `lag` apart."""
        return self._transform(lag, power=2) ** 2

    def response(self, lag: float) -> float:
        """The intensity `lag` samples from a point target, as a share of its peak."""
        return self._transform(lag, power=1) ** 2

    def whitening(self) -> np.ndarray:
        """The `whitening_taps` for speckle with this spectrum."""
        return whitening_taps(np.array([self._transform(lag, 2) for lag in range(WHITENING_LAGS)]))

    def _transform(self, lag: float, power: int) -> float:
        frequencies = ((np.arange(128) + 0.5) / 128 - 0.5) * self.bandwidth
        weights = self.weights(frequencies) ** power
        return float(weights @ np.cos(2 * np.pi * frequencies * lag) / weights.sum())

    @classmethod
    def with_correlation(cls, correlation: float, window: float = 0.75) -> "Spectrum":
        """A spectrum whose neighbouring samples correlate as given."""
        family, correlations = _family(round(window, 2))
        return cls(
            float(np.interp(correlation, correlations, [each.bandwidth for each in family])),
            float(np.interp(correlation, correlations, [each.window for each in family])),
        )


@cache
def _family(window: float) -> tuple[list[Spectrum], list[float]]:
    """Spectra from white to very smooth, with their correlations."""
    family = [Spectrum(1.0, float(taper)) for taper in np.linspace(1, window, 8, endpoint=False)]
    family += [Spectrum(float(band), window) for band in np.linspace(1, 0.1, 31)]
    return family, [spectrum.correlation() for spectrum in family]


Spectra = tuple[Spectrum, Spectrum]  # azimuth (down the rows), then range
WHITE: Spectra = (Spectrum(), Spectrum())
SENSORS: dict[str, Spectra] = {
    "white": WHITE,
    "iw1": (Spectrum(0.672, 0.70), Spectrum(0.878, 0.75)),
    "iw2": (Spectrum(0.643, 0.75), Spectrum(0.751, 0.75)),
    "iw3": (Spectrum(0.645, 0.75), Spectrum(0.665, 0.75)),
    "ew1": (Spectrum(0.680, 0.50), Spectrum(0.887, 0.60)),
    "stripmap": (Spectrum(0.727, 0.75), Spectrum(0.890, 0.75)),
    "iw-grd": (Spectrum(0.483, 0.70), Spectrum(0.500, 0.75)),
}

WHITENING_REACH = 3  # taps to each side
WHITENING_LAGS = 9


def whitening_taps(correlations: np.ndarray) -> np.ndarray:
    """A short, even filter that flattens the spectrum of complex speckle, and keeps its power.

    `correlations` are those of the complex samples at the first WHITENING_LAGS lags, from 0.
    Undoing the processor's window makes neighbours more nearly independent, which adds looks.
    """
    frequencies = (np.arange(64) + 0.5) / 128
    waves = np.cos(2 * np.pi * np.outer(frequencies, np.arange(WHITENING_LAGS)))
    waves[:, 1:] *= 2
    power, waves = np.maximum(waves @ correlations, 0), waves[:, : WHITENING_REACH + 1]
    # Outside the band there is only rounding noise, which must not be amplified.
    in_band = np.minimum(power / 0.4, 1)
    shaped = waves * np.sqrt(power)[:, None]
    normal = shaped.T @ (shaped * in_band[:, None]) + 0.005 * waves.T @ waves
    taps = np.linalg.solve(normal, shaped.T @ in_band)
    taps /= np.sqrt(np.mean(power * (waves @ taps) ** 2) / power.mean())
    return np.concatenate([taps[:0:-1], taps])
