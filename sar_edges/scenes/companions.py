"""The rasters that producers deliver beside a scene, and that are not scenes themselves."""

import re
from collections.abc import Set

from sar_edges.scenes.band_names import Content, content_of

_POLARISED = re.compile(r"(?is)(.+)_[hv]{2}\.tiff?")  # as HyP3 and OPERA name their backscatter
_LAYERS = re.compile(r"(?i)_(ls_map|rgb|browse|rtc_anf\w*)\.")
_ISCE_LAYER = re.compile(r"\.(rdr|cor|unw|flat|int|off|dem|wgs84|crop|conncomp)(\.\w+)*\.vrt$")


def companions(paths: Set[str]) -> set[str]:
    """Those of a folder's rasters that are a product's other layers, or a second way into one."""
    products = {found[1] for found in map(_POLARISED.fullmatch, paths) if found}

    def is_layer(path: str) -> bool:
        rests = (
            path[cut.start() :] for cut in re.finditer("_", path) if path[: cut.start()] in products
        )
        return any(_LAYERS.match(rest) or content_of(rest) >= Content.DOUBTFUL for rest in rests)

    def is_duplicate(path: str) -> bool:
        stem, _, suffix = path.rpartition(".")
        same = {
            "vrt": [stem],
            "data": [f"{stem}.dim"],
            "h5": [f"{stem}_{p}.tif" for p in ("VV", "HH")],
        }
        return any(each in paths for each in same.get(suffix, ()))

    return {
        path for path in paths if is_layer(path) or is_duplicate(path) or _ISCE_LAYER.search(path)
    }
