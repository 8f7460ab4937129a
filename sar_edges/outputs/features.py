"""Geometries with attributes, and the files and tables that hold them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from sar_edges.outputs.destination import Destination
from sar_edges.outputs.polylines import Polylines
from sar_edges.outputs.projection import layer_crs, located, target_crs
from sar_edges.scenes.earth import LONLAT


@dataclass(frozen=True)
class Layer:
    """What the features of a file have in common."""

    name: str
    geometry_type: str  # "LineString", "Polygon" or "MultiPolygon"
    fields: dict[str, type]  # `int` or `float`, by name


@dataclass(frozen=True)
class Features:
    """A batch of features."""

    geometries: Polylines | np.ndarray  # or shapely's, none of them empty
    columns: dict[str, np.ndarray]  # by field; NaN where a value is not known

    def __len__(self) -> int:
        return len(self.geometries)


class FeatureWriter(Protocol):
    """Takes batches of features in its `crs`. It raises OSError if the disk fails."""

    crs: str | None

    def encode(self, features: Features) -> Any:
        """Prepare a batch that is not empty. Any thread may call it."""

    def store(self, encoded: Any) -> None:
        """Write what `encode` gave."""

    def finish(self) -> None: ...


def features_crs(destination: Destination) -> str | None:
    """The CRS in which a file holds its features. For GeoJSON the default is WGS 84."""
    scene, asked = destination.scene, destination.options.crs
    if _is_geojson(destination):
        located(scene, "GeoJSON")
        return target_crs(scene, asked) if asked else LONLAT
    return layer_crs(scene, asked)


def _is_geojson(destination: Destination) -> bool:
    return destination.path.suffix.lower() == ".geojson"


def open_features(destination: Destination, layer: Layer) -> FeatureWriter:
    """The writer of a `.geojson` or a `.gpkg`."""
    from sar_edges.outputs.geojson import GeoJson
    from sar_edges.outputs.geopackage import GeoPackage

    return (GeoJson if _is_geojson(destination) else GeoPackage)(destination, layer)


class FeatureTable(dict[str, np.ndarray]):
    """Features in memory: a column for each field, and shapely's geometries in `geometry`.

    `GeoDataFrame(table, crs=table.crs)` and `GeoDataFrame.from_features(table)` both take it.
    """

    def __init__(self, layer: Layer, crs: str | None, batches: Iterable[Features]) -> None:
        batches = list(batches)
        for name, kind in layer.fields.items():
            self[name] = np.concatenate([np.empty(0, kind), *(b.columns[name] for b in batches)])
        shapes = [_as_shapely(batch.geometries) for batch in batches]
        self["geometry"] = np.concatenate([np.empty(0, object), *shapes])
        self.crs = crs

    @property
    def __geo_interface__(self) -> dict[str, Any]:
        fields = {name: column.tolist() for name, column in self.items() if name != "geometry"}
        features = [
            {
                "type": "Feature",
                "properties": {name: values[index] for name, values in fields.items()},
                "geometry": geometry.__geo_interface__,
            }
            for index, geometry in enumerate(self["geometry"])
        ]
        return {"type": "FeatureCollection", "features": features}


def _as_shapely(geometries: Polylines | np.ndarray) -> np.ndarray:
    import shapely

    if isinstance(geometries, Polylines):
        return shapely.linestrings(geometries.points, indices=geometries.owners)
    return geometries
