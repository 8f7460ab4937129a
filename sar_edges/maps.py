"""What the results of `detect` and `segment` share: maps in memory that know their place."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import fields, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from sar_edges.detection.job import JobOptions, Output, Paths, as_list, output_paths
from sar_edges.errors import TooLargeError, UsageError
from sar_edges.extras import explaining_extras
from sar_edges.files import publishing
from sar_edges.machine import free_memory
from sar_edges.scenes import Scene, Source, open_scene
from sar_edges.scenes.dataarrays import as_dataarray, is_dataarray

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from sar_edges.detection.plan import Plan

_FOR_SAVING = ("overwrite", "crs", "creation_options")


@contextmanager
def open_in_memory(source: Source, job: JobOptions, pixel_bytes: int) -> Iterator[Scene]:
    """Open a scene whose maps, of so many bytes a pixel, are to be held in memory."""
    if given := [name for name in _FOR_SAVING if getattr(job.writing, name)]:
        raise UsageError(f"{given[0]} concerns a file; pass it to the result's save()")
    with explaining_extras(), open_scene(source, job.reading, job.settings.threads) as scene:
        needed = scene.window.width * scene.window.height * pixel_bytes
        too_large = TooLargeError(
            f"the maps of {scene.name} need {needed / 2**30:.1f} GiB, more memory than is free. "
            "Stream it to a file with the command, sar_edges.detect_batch or "
            "sar_edges.detection.job.detect_to_file, take strips from "
            "sar_edges.detection.pipeline.detect_strips, or read less with window= or looks="
        )
        if needed > free_memory():  # the system would grant it, and kill the process later
            raise too_large
        try:
            yield scene
        except MemoryError:
            raise too_large from None


class Maps(ABC):
    """Maps of a scene's window. They need the source no longer."""

    def __init__(self, source: Source, scene: Scene, job: JobOptions, plan: "Plan") -> None:
        location = scene.geolocation
        self.summary = scene.summary  # how the source was read
        self.crs = location.crs if location else None
        self.transform = location.transform(scene.window) if location else None
        self.gcps = location.gcps(scene.window) if location else []
        self._job, self._plan = job, plan
        self._template = None
        if is_dataarray(source):
            self._template = as_dataarray(
                source, scene, np.broadcast_to(False, scene.window.shape), ""
            )
            self._dims = [dim for dim in source.dims if dim in self._template.dims]
        self._closed_scene: Scene | None = replace(
            scene,
            readers=[_closed] * scene.channels,
            files=tuple(map(os.path.abspath, job.files(scene))),
            resources=ExitStack(),
        )

    def save(self, *paths: Paths, **options: Any) -> None:
        """Write the files that the command would: .tif, .gpkg, .geojson or .png.

        The options are the command's for writing, such as `overwrite` and `crs`.
        """
        job, scene = self._writing(options), self._scene
        roles = output_paths([each for path in paths for each in as_list(path)], None, job)
        with publishing(roles, scene.files, overwrite=job.writing.overwrite) as partials:
            self._write(job, [job.output(path, scene, self._plan) for path in partials])

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the picture on Matplotlib axes, in map coordinates if the grid is north-up."""
        from matplotlib import pyplot
        from PIL import Image

        from sar_edges.outputs.backdrop import picture_shape

        with TemporaryDirectory() as folder:
            self.save(Path(folder, "picture.png"))
            whole = np.array(Image.open(Path(folder, "picture.png")))
        down, across = picture_shape(self._scene.window.shape, self._scene.spacing)
        picture, legend = whole[:down, :across], whole[down:]
        (rows, columns), grid = self._scene.window.shape, self.transform
        ax = ax or pyplot.subplots(figsize=(10, 8), layout="constrained")[1]
        if grid and grid.b == grid.d == 0:
            extent = grid.c, grid.c + grid.a * columns, grid.f + grid.e * rows, grid.f
            ax.ticklabel_format(useOffset=False, style="plain")
        else:
            extent = -0.5, columns - 0.5, rows - 0.5, -0.5
            ax.set(xlabel="column", ylabel="row")
        width, height = abs(extent[1] - extent[0]), abs(extent[3] - extent[2])
        room = ax.get_window_extent()
        picture = with_bold_lines(picture, max(across / room.width, down / room.height))
        ax.imshow(picture, extent=extent, aspect=down / across * width / height)
        if legend.size:
            below = ax.inset_axes((0, -0.28, 1, 0.2))
            below.imshow(legend)
            below.set_axis_off()
        return ax

    @abstractmethod
    def _write(self, job: JobOptions, outputs: Sequence[Output]) -> None:
        """Write files that the caller will publish."""

    @property
    def _scene(self) -> Scene:
        if self._closed_scene is None:
            raise UsageError(
                "a result that was pickled keeps only its maps and place; "
                "save or draw it in the process that made it"
            )
        return self._closed_scene

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_closed_scene": None}  # its geolocation is made of closures

    def _writing(self, options: dict[str, Any]) -> JobOptions:
        """The job, with other options for writing."""
        job = self._job
        known = [field.name for field in fields(job.writing) if field.name not in job.refused]
        if unknown := [name for name in options if name not in known]:
            raise UsageError(f"no option {unknown[0]!r}; choose from {', '.join(known)}")
        given = {name: value for name, value in options.items() if value is not None}
        return replace(job, writing=replace(job.writing, **given))

    def _as_given(self, values: Any, name: str) -> Any:
        """A map as a DataArray with the source's coordinates, if the source was one."""
        if self._template is None:
            return values
        return self._template.copy(data=values).rename(name).transpose(*self._dims)


def with_bold_lines(picture: np.ndarray, reduction: float) -> np.ndarray:
    """Widen coloured lines on grey, which would fade away when the picture is shown smaller."""
    from scipy import ndimage

    coloured = np.ptp(picture[..., :3], axis=2) > 8
    if not 0 < coloured.mean() < 0.25:  # no lines, or filled regions
        return picture
    distance, nearest = ndimage.distance_transform_edt(~coloured, return_indices=True)
    return np.where(distance[..., None] <= 0.6 * reduction, picture[*nearest], picture)


def _closed(*_: object) -> NoReturn:
    raise UsageError("the scene is closed")
