"""`sar_edges.segment`: regions of an array or a file, in memory."""

from collections.abc import Generator, Sequence
from contextlib import closing
from io import BytesIO
from typing import TYPE_CHECKING, Any

import numpy as np

from sar_edges.detection.job import JobOptions, Output
from sar_edges.detection.pipeline import detect_strips
from sar_edges.detection.plan import Plan, make_plan
from sar_edges.detection.regions.job import RegionJob
from sar_edges.detection.regions.segmentation import segment_strips
from sar_edges.maps import Maps, open_in_memory
from sar_edges.models.metadata import DEFAULT_MODEL
from sar_edges.outputs.regions.files import RegionFiles
from sar_edges.outputs.writer import open_destinations
from sar_edges.partition import NOT_VALID, Partition
from sar_edges.scenes import Scene, Source
from sar_edges.strip import Strip

if TYPE_CHECKING:
    from sar_edges.outputs.features import FeatureTable

_PIXEL_BYTES = 12  # labels, validity, the amplitude for pictures, and the basins


class Regions(Maps):
    """The regions of a scene's window. Maps are NumPy arrays, or DataArrays if the source was one.

    `labels` is int32 and counts from 1. It is 0 where the scene is not valid, and where `below` or
    `above` left the ground out. `valid` is bool. `len()` gives the number of regions.
    """

    def __init__(
        self,
        source: Source,
        scene: Scene,
        job: JobOptions,
        plan: Plan,
        partition: Partition,
        amplitude: np.ndarray,
    ) -> None:
        super().__init__(source, scene, job, plan)
        self._partition, self._amplitude = partition, amplitude
        labels = partition.runs.image()
        self._valid = labels != NOT_VALID
        self.valid = self._as_given(self._valid, "valid")
        self.labels = self._as_given(np.maximum(labels, NOT_VALID, out=labels), "labels")

    def polygons(self, crs: str | None = None) -> "FeatureTable":
        """The polygons and attributes that a GeoPackage would hold, as a dict of columns.

        GeoPandas takes it as `GeoDataFrame(table, crs=table.crs)`.
        """
        from sar_edges.outputs.regions.polygons import polygon_table

        return polygon_table(self._scene, self._partition, crs)

    def __len__(self) -> int:
        return len(self._partition)

    def __repr__(self) -> str:
        rows, columns = self.labels.shape
        return f"<Regions: {len(self):,} in {columns} × {rows}; {self.summary}>"

    def _write(self, job: JobOptions, outputs: Sequence[Output]) -> None:
        with open_destinations(outputs, self._scene, job.settings.threads) as destinations:
            files = RegionFiles(destinations)
            files.add_backdrop(self._amplitude, self._valid)
            files.write(self._partition)


def segment(source: Source, model: Any = DEFAULT_MODEL, **options: Any) -> Regions:
    """Divide an array, an `xarray.DataArray` or anything that the command reads into regions.

    The options are those of `sar-edges segment`, with underscores: `merge`, `min_area`, `below`
    and `above`, and those of `detect` for the model and for reading, such as `scale` and `stack`.
    """
    job = RegionJob.of(model=model, **options)
    with open_in_memory(source, job, _PIXEL_BYTES) as scene:
        plan, amplitude = make_plan(scene, job.settings), np.empty(scene.window.shape, np.float32)

        def strips() -> Generator[Strip, None, None]:
            planes: dict[str, Any] = {"strength": True, "channels": True, "amplitude": True}
            for strip in detect_strips(scene, job.settings, plan=plan, **planes):
                amplitude[strip.row : strip.row + strip.height] = strip.amplitude
                yield strip

        with closing(strips()) as stream:
            partition = segment_strips(
                scene, stream, plan, job.regions, BytesIO(), job.settings.threads
            )
        return Regions(source, scene, job, plan, partition, amplitude)
