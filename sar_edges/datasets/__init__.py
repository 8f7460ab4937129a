"""Data sets of images and edge labels, whatever their layout. Only GIS formats load GDAL."""

from sar_edges.datasets.labels import LabelReading, LabelRule
from sar_edges.datasets.reading import LUMA, read_image, to_grey
from sar_edges.datasets.sample import Sample
from sar_edges.datasets.splits import list_samples

__all__ = [
    "LUMA",
    "LabelReading",
    "LabelRule",
    "Sample",
    "list_samples",
    "read_image",
    "to_grey",
]
