"""Edges and regions in radar (SAR) images."""

from importlib import import_module
from typing import Any

from sar_edges.extras import explaining_extras

__version__ = "0.4.0"

# Resolved on first use, so that the command line starts without NumPy, GDAL or torch.
_HOMES = {
    "detect": "sar_edges.api",
    "Result": "sar_edges.api",
    "detect_batch": "sar_edges.batch",
    "segment": "sar_edges.regions",
    "Regions": "sar_edges.regions",
    "segment_batch": "sar_edges.batch",
    "SarEdgesError": "sar_edges.errors",
}
__all__ = list(_HOMES)
# These need torch, so `import *` must leave them out.
_HOMES |= {
    "load_model": "sar_edges.models.weights",
    "GradientByRatio": "sar_edges.models.front_ends",
    "GrChannels": "sar_edges.models.front_ends",
    "add_speckle": "sar_edges.simulation.speckle",
    "add_complex_speckle": "sar_edges.simulation.speckle",
    "ProceduralScenes": "sar_edges.simulation.scenes",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sar_edges' has no attribute {name!r}")
    with explaining_extras():
        return getattr(import_module(_HOMES[name]), name)
