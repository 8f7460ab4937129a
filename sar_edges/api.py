"""`sar_edges.detect`: edges of an array or a file, in memory."""

import os
from collections.abc import Generator, Iterable, Sequence
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from sar_edges.detection.job import JobOptions, Output
from sar_edges.detection.pipeline import detect_strips, redraw
from sar_edges.detection.plan import Plan, make_plan
from sar_edges.files import local_path, publishing
from sar_edges.maps import Maps, open_in_memory
from sar_edges.models.metadata import DEFAULT_MODEL
from sar_edges.outputs import open_strength_writer
from sar_edges.scenes import Scene, Source
from sar_edges.strip import Strip

if TYPE_CHECKING:
    from sar_edges.outputs.features import FeatureTable

_PLANES = {"edges": np.uint8, "strength": np.float32, "amplitude": np.float32}
_PIXEL_BYTES = 11  # those planes, and the masks `edges` and `valid`
_STRIP_ROWS = 256


class Result(Maps):
    """The edges of a scene's window. Maps are NumPy arrays, or DataArrays if the source was one.

    `strength` is float32 in 0..1, not thinned, and 0 where not valid. `edges` is bool and one pixel
    wide, and `valid` is bool. `zones` holds the thresholds, and the speckle that set them.
    """

    def __init__(
        self, source: Source, scene: Scene, job: JobOptions, plan: Plan, whole: Strip
    ) -> None:
        super().__init__(source, scene, job, plan)
        self._keep(whole)

    def lines(self, **options: Any) -> "FeatureTable":
        """The lines of a .gpkg, for `GeoDataFrame(lines, crs=lines.crs)` or `from_features`.

        The options are `crs`, `min_length` and `min_contrast`.
        """
        from sar_edges.outputs.lines import line_table  # which needs GDAL, as arrays do not

        return line_table(self._scene, self._strips(), self._writing(options).writing)

    def with_threshold(
        self, threshold: float | None = None, *, false_alarms: float | None = None
    ) -> "Result":
        """The edges at another threshold, or else the default, without running the model again."""
        other = copy(self)
        other._closed_scene = self._scene
        other._job = self._job.running(threshold=threshold, false_alarms=false_alarms)
        other._plan, edges = redraw(self._whole, self._scene, self._plan, other._job.settings)
        other._keep(replace(self._whole, edges=edges))
        return other

    def save_strength(self, path: str | os.PathLike[str], **options: Any) -> None:
        """Write the strength as a float32 GeoTIFF, as `--strength` does."""
        job = self._writing(options)
        roles = {local_path(path): "strength"}
        with publishing(roles, self._scene.files, overwrite=job.writing.overwrite) as (partial,):
            _, writing, tags = job.output(partial, self._scene, self._plan)
            with open_strength_writer(partial, self._scene, writing, tags) as writer:
                for strip in self._strips():
                    writer.write(strip)

    def __repr__(self) -> str:
        rows, columns = self.edges.shape
        found = f"{np.count_nonzero(self.edges):,} edge pixels in {columns} × {rows}"
        return f"<Result: {found}; {self.summary}>"

    def _keep(self, whole: Strip) -> None:
        self._whole, self.zones = whole, self._plan.zones
        if self._job.writing.drops_lines:  # `_whole` keeps them, so that `save` may choose again
            from sar_edges.outputs.lines import kept_edges

            whole = replace(whole, edges=kept_edges(self._scene, self._strips(), self._job.writing))
        self.strength = self._as_given(whole.strength, "strength")
        self.edges = self._as_given(whole.is_edge, "edges")
        self.valid = self._as_given(whole.valid, "valid")

    def _strips(self, **_: bool) -> Generator[Strip, None, None]:
        """The maps in pieces, which keeps a writer's own arrays small."""
        for row in range(0, self._whole.height, _STRIP_ROWS):
            rows = slice(row, row + _STRIP_ROWS)
            yield Strip(row, **{name: getattr(self._whole, name)[rows] for name in _PLANES})

    def _write(self, job: JobOptions, outputs: Sequence[Output]) -> None:
        job.write(self._scene, self._plan, self._strips, outputs)


def detect(source: Source, model: Any = DEFAULT_MODEL, **options: Any) -> Result:
    """Find the edges of an array, an `xarray.DataArray` or anything that `sar-edges detect` reads.

    `model` is a bundled model's name, a weights file, or a model from `load_model`. The options
    are the command's, with underscores. For detection: `alpha`, `false_alarms`, `threshold`,
    `min_length`, `min_contrast`, `tile`, `device`, `threads`, `precision`. For reading: `scale`
    ("amplitude", "intensity" or "db"), `bidx`, `nodata`, `window`, `bounds`, `swath`, `burst`,
    `pol`, `looks`, `stack`, `dem`, `geoid`, `dem_datum`.
    """
    job = JobOptions.of(model=model, **options)
    with open_in_memory(source, job, _PIXEL_BYTES) as scene:
        plan = make_plan(scene, job.settings)
        strips = detect_strips(scene, job.settings, plan=plan, strength=True, amplitude=True)
        return Result(source, scene, job, plan, _joined(strips, scene.window.shape, _PLANES))


def _joined(strips: Iterable[Strip], shape: tuple[int, int], names: Iterable[str]) -> Strip:
    planes = {name: np.empty(shape, _PLANES[name]) for name in names}
    for strip in strips:
        for name, plane in planes.items():
            plane[strip.row : strip.row + strip.height] = getattr(strip, name)
    return Strip(0, **planes)
