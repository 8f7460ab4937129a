"""The STAC item that describes an output of a batch."""

import os
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import numpy as np

from sar_edges.scenes import is_remote

if TYPE_CHECKING:
    from sar_edges.scenes import Scene

_EXTENSIONS = [
    "https://stac-extensions.github.io/file/v2.1.0/schema.json",
    "https://stac-extensions.github.io/processing/v1.2.0/schema.json",
]
_MEDIA_TYPES = {
    ".tif": "COG",
    ".tiff": "COG",
    ".gpkg": "GEOPACKAGE",
    ".geojson": "GEOJSON",
    ".png": "PNG",
}
_SHA256_MULTIHASH = "1220"


def item_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.json")


def make_item(
    scene: "Scene",
    source: str,
    assets: Mapping[str, Path],
    checksums: Mapping[str, str],
    provenance: Mapping[str, Any],
) -> dict[str, Any]:
    """The item of the first asset. It lies beside it, and its links are relative."""
    import pystac

    product, output = next(iter(assets.items()))
    software, version = provenance["software"].split()
    properties = {
        "processing:software": {software: version},
        "processing:lineage": "{} of {source}, by {model}".format(product.title(), **provenance),
        **{f"sar_edges:{key}": value for key, value in provenance.items() if key != "software"},
        "sar_edges:datetime_from": "acquisition" if scene.start_time else "file",
    }
    geometry, bbox = _footprint(scene)
    item = pystac.Item(
        id=output.name,
        geometry=geometry,
        bbox=bbox,
        datetime=scene.start_time or _file_time(source),
        start_datetime=scene.end_time and scene.start_time,
        end_datetime=scene.start_time and scene.end_time,
        properties=properties,
        stac_extensions=list(_EXTENSIONS),
    )
    for role, path in assets.items():
        # pystac opens a local href as it stands, so only what would end a URL's path is escaped.
        href = Path(os.path.relpath(path, output.parent)).as_posix()
        href = re.sub("[%#?]", lambda found: quote(found[0]), href)
        asset = pystac.Asset(
            href if href.startswith("../") else f"./{href}",
            media_type=pystac.MediaType[_MEDIA_TYPES[path.suffix]],
            roles=["overview" if path.suffix == ".png" else "data"],
            extra_fields={"file:checksum": _SHA256_MULTIHASH + checksums[role]},
        )
        item.add_asset(role, asset)
    origin = without_secrets(source) if is_remote(source) else Path(source).as_uri()
    item.add_link(pystac.Link(pystac.RelType.DERIVED_FROM, origin))
    return item.to_dict(include_self_link=False, transform_hrefs=False)


def without_secrets(text: str) -> str:
    """Text whose addresses have lost their passwords and queries, where signatures travel."""
    text = re.sub(r"(?<=://)[^/\s]*@", "", text)
    return re.sub(r"((?:://|/vsi)[^?\s]*)\?[^\s'\"]*", r"\1", text)


def _file_time(source: str) -> datetime:
    """STAC demands a time even of a scene that states none."""
    if os.path.exists(source):
        return datetime.fromtimestamp(int(os.path.getmtime(source)), UTC)
    return datetime.now(UTC)


def _footprint(scene: "Scene") -> tuple[dict[str, Any] | None, list[float] | None]:
    """Geometry and bounding box as RFC 7946 wants them: anticlockwise, cut at the antimeridian."""
    if not (scene.geolocation and scene.geolocation.crs):
        return None, None
    ring = np.column_stack(scene.geolocation.footprint(scene.window))
    if not np.isfinite(ring).all():
        return None, None
    if np.abs(ring[:, 0] - np.roll(ring[:, 0], 1)).max() > 180:  # it goes round a pole
        south, north = (ring[:, 1].min(), 90) if ring[0, 1] > 0 else (-90, ring[:, 1].max())
        ring = np.array([[-180, south], [180, south], [180, north], [-180, north], [-180, south]])
    ring[:, 0] -= 360 * ((ring[:, 0].min() + 180) // 360)
    ring = ring.round(7)
    x, y = (ring - ring[0]).T
    if x[:-1] @ y[1:] < x[1:] @ y[:-1]:
        ring = ring[::-1]
    west, south, east, north = np.concatenate([ring.min(axis=0), ring.max(axis=0)]).tolist()
    if east <= 180:
        return {"type": "Polygon", "coordinates": [ring.tolist()]}, [west, south, east, north]
    return _cut_at_antimeridian(ring), [west, south, round(east - 360, 7), north]


def _cut_at_antimeridian(ring: np.ndarray) -> dict[str, Any]:
    import shapely
    from shapely.geometry.polygon import orient

    from sar_edges.outputs.antimeridian import split_polygon

    parts = split_polygon(shapely.make_valid(shapely.Polygon(ring)))
    outlines = [shapely.get_coordinates(orient(part)).tolist() for part in parts]
    return {"type": "MultiPolygon", "coordinates": [[outline] for outline in outlines]}
