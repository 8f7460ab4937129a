"""`sar_edges.detect`: edges of an array or a file, in memory."""

import sys
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from sar_edges.detection.pipeline import detect_strips
from sar_edges.detection.plan import Zone, make_plan
from sar_edges.detection.settings import Settings
from sar_edges.errors import UsageError
from sar_edges.models.metadata import DEFAULT_MODEL, model_info
from sar_edges.scenes import ReadOptions, Source, open_scene

_SETTINGS = [field.name for field in fields(Settings) if field.name != "model"]
_READING = [field.name for field in fields(ReadOptions) if field.name != "optical"]


@dataclass(frozen=True, eq=False)
class Result:
    """Maps of the scene's window: NumPy arrays, or DataArrays if the source was one."""

    strength: np.ndarray  # float32 in 0..1, not thinned; 0 where not valid
    edges: np.ndarray  # bool, one pixel wide
    valid: np.ndarray  # bool
    zones: tuple[Zone, ...]  # the thresholds that were used, and the speckle that set them
    summary: str  # how the source was read


def detect(source: Source, model: str | Path = DEFAULT_MODEL, **options: Any) -> Result:
    """Find the edges of an array, an `xarray.DataArray` or anything that `sar-edges detect` reads.

    The options are the command's, with underscores. For detection: `alpha`, `false_alarms`,
    `threshold`, `tile`, `device`, `threads`, `precision`. For reading: `scale` ("amplitude",
    "intensity" or "db"), `bidx`, `window`, `swath`, `burst`, `pol`, `bounds`, `looks`, `stack`.
    """
    if unknown := [name for name in options if name not in _SETTINGS + _READING]:
        raise UsageError(f"no option {unknown[0]!r}; choose from {', '.join(_SETTINGS + _READING)}")
    settings = Settings(model, **{name: options.pop(name) for name in _SETTINGS if name in options})
    optical = model_info(model, settings.alpha).spec.front_end == "optical"
    with open_scene(source, ReadOptions(**options, optical=optical)) as scene:
        plan, shape = make_plan(scene, settings), scene.window.shape
        maps = {
            "strength": np.empty(shape, np.float32),
            "edges": np.empty(shape, bool),
            "valid": np.empty(shape, bool),
        }
        for strip in detect_strips(scene, settings, plan=plan, strength=True):
            for whole, part in zip(
                maps.values(), (strip.strength, strip.is_edge, strip.valid), strict=True
            ):
                whole[strip.row : strip.row + strip.height] = part
        if "xarray" in sys.modules and isinstance(source, sys.modules["xarray"].DataArray):
            from sar_edges.scenes.dataarrays import like

            maps = {name: like(source, scene, values, name) for name, values in maps.items()}
        return Result(**maps, zones=plan.zones, summary=scene.summary)
