"""Export the graphs that ship beside the bundled weights. Run it when a bundled network changes."""

from sar_edges.models.export import weightless_graphs
from sar_edges.models.graphs import SUFFIX, write_graphs
from sar_edges.models.metadata import bundled_names, model_info

for info in map(model_info, bundled_names()):
    if not info.is_ratio:
        write_graphs(weightless_graphs(info.spec), info.path.with_suffix(SUFFIX))
