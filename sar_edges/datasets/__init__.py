"""Data sets of images and edge labels, whatever their layout. Imports neither torch nor GDAL."""

from sar_edges.datasets.labels import LabelRule
from sar_edges.datasets.reading import LUMA, read_annotations, read_image, to_grey
from sar_edges.datasets.sample import Sample
from sar_edges.datasets.splits import list_samples

__all__ = [
    "LUMA",
    "LabelRule",
    "Sample",
    "list_samples",
    "read_annotations",
    "read_image",
    "to_grey",
]
