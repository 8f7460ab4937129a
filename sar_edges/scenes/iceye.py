"""ICEYE's cloud-optimised GeoTIFFs, which store a power of the amplitude and, in an SLC, phase."""

import json

import numpy as np

from sar_edges.errors import InputError
from sar_edges.scenes.bands import Band
from sar_edges.window import Window

TAG = "ICEYE_PROPERTIES"
_EXPONENTS = {"power": 0.25, "minmax": 1.0, "clip": 1.0}  # unless the mapping gives its own


def decoded(path: str, properties: str, bands: list[Band]) -> list[Band]:
    """A product's one image: linear amplitude, or complex samples if the phase is there."""
    try:
        found = json.loads(properties)
        mapping = found.get("iceye:amplitude_mapping") or {"function": "minmax"}
        parameters = {"exponent": _EXPONENTS[mapping["function"]], "scale": 1}
        parameters |= mapping.get("parameters") or {}
        power, gain = (1 / float(parameters[key]) for key in ("exponent", "scale"))
        pol = str((found.get("sar:polarizations") or [""])[0])
        if not (0 < power <= 16 and 0 < gain < np.inf):
            raise ValueError(parameters)
    except (ValueError, TypeError, LookupError, AttributeError, ZeroDivisionError) as error:
        raise InputError(
            f"{path} stores its amplitude by an unknown mapping ({error}, in the tag {TAG}); "
            "convert it to linear amplitude and remove that tag"
        ) from error
    stored = bands[0]
    if stored.is_complex or (power == 1 and len(bands) == 1):
        if stored.dtype == np.uint16:
            stored.convention = "amplitude", "ICEYE"
        return bands
    phase = bands[1] if len(bands) == 2 else None
    if phase and phase.is_integer:
        phase.gain, phase.offset = 2 * np.pi / np.iinfo(phase.dtype).max, -np.pi

    def read(window: Window) -> np.ndarray:
        mapped, valid = stored.values(window)
        amplitude = np.where(valid, mapped.astype(np.float32).clip(0) ** power * gain, np.nan)
        if phase is None:
            return amplitude
        angle = np.asarray(phase.values(window)[0], np.float32)
        return amplitude * (np.cos(angle) + 1j * np.sin(angle))

    dtype = np.dtype(np.complex64 if phase else np.float32)
    return [Band(read, stored.shape, dtype, pol, "amplitude", block_rows=stored.block_rows)]
