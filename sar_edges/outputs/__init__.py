"""Writers of rasters, lines and pictures. The output's extension picks its kind."""

from sar_edges.outputs.options import WriteOptions
from sar_edges.outputs.writer import KINDS, Writer, open_strength_writer, open_writer, output_kind

__all__ = ["KINDS", "WriteOptions", "Writer", "open_strength_writer", "open_writer", "output_kind"]
