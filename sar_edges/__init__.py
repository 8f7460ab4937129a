"""Edge detection in radar (SAR) images."""

from importlib import import_module
from typing import Any

__version__ = "0.3.0"

# Resolved on first use, so that the command line starts without NumPy, GDAL or torch.
_HOMES = {
    "detect": "sar_edges.api",
    "Result": "sar_edges.api",
    "detect_batch": "sar_edges.batch",
    "SarEdgesError": "sar_edges.errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sar_edges' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
