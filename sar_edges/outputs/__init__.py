"""Writers of rasters, lines, polygons and pictures. The output's extension picks its kind."""

from sar_edges.outputs.options import WriteOptions
from sar_edges.outputs.writer import (
    KINDS,
    Writer,
    open_strength_writer,
    open_writer,
    open_writers,
    output_kind,
)

__all__ = [
    "KINDS",
    "WriteOptions",
    "Writer",
    "open_strength_writer",
    "open_writer",
    "open_writers",
    "output_kind",
]
