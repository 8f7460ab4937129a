"""What applies to a scene of any format: multilooking, and choosing a part."""

from dataclasses import replace

import numpy as np

from sar_edges.errors import InputError, UsageError
from sar_edges.scenes.earth import unwrap
from sar_edges.scenes.kernels import average_intensity
from sar_edges.scenes.options import ReadOptions
from sar_edges.scenes.scene import Channel, Pixels, Scene, full_window
from sar_edges.speckle import Speckle, Spectrum
from sar_edges.window import Window

_PIECE_ROWS = 512  # of the source, averaged at a time


def multilooked(scene: Scene, looks: tuple[int, int]) -> Scene:
    """The scene with intensity averaged over cells. A last, partial cell is dropped."""
    down, across = looks
    shape = scene.shape[0] // down, scene.shape[1] // across
    col, row, width, height = scene.window
    window = Window(col // across, row // down, width // across, height // down)
    if not window.intersection(full_window(shape)):
        raise UsageError(f"--looks {down} {across} exceeds {scene.name}, {height} × {width} pixels")
    return replace(
        scene,
        shape=shape,
        window=window,
        readers=[_averaged(reader, down, across) for reader in scene.readers],
        is_complex=False,
        unit_amplitudes=[_averaged(unit, down, across) for unit in scene.unit_amplitudes],
        summary=f"{scene.summary}, {down} × {across} looks",
        geolocation=scene.geolocation and scene.geolocation.multilooked(looks),
        spacing=scene.spacing and (scene.spacing[0] * down, scene.spacing[1] * across),
        speckle_zones=tuple(
            (col // across, _averaged_speckle(zone, down, across))
            for col, zone in scene.speckle_zones
        ),
        details=scene.details | {"looks": looks},
    )


def _averaged(channel: Channel, down: int, across: int) -> Channel:
    def read(window: Window, phase: bool = False) -> Pixels:
        amplitude, valid = np.empty(window.shape, np.float32), np.empty(window.shape, bool)
        step = _PIECE_ROWS // down
        for top in range(0, window.height, step):
            rows = min(step, window.height - top)
            corner = window.col * across, (window.row + top) * down
            source = Window(*corner, window.width * across, rows * down)
            fine, fine_valid = map(np.ascontiguousarray, channel(source))
            coarse = average_intensity(fine, fine_valid, down, across)
            amplitude[top : top + rows], valid[top : top + rows] = coarse
        return amplitude, valid

    return read


def _averaged_speckle(speckle: Speckle, down: int, across: int) -> Speckle:
    def along(correlation: float, count: int) -> tuple[float, float]:
        """The gain in looks, and the correlation of neighbouring cells."""
        spectrum = Spectrum.with_correlation(correlation)
        by_lag = np.array([spectrum.correlation(lag) for lag in range(min(2 * count, 16))] + [0])
        lags: np.ndarray = np.subtract.outer(np.arange(count), np.arange(count))
        within, between = (by_lag.take(abs(lags + gap), mode="clip").sum() for gap in (0, count))
        return float(count**2 / within), float(between / within)

    rows, cols = along(speckle.row_correlation, down), along(speckle.column_correlation, across)
    return Speckle(speckle.looks * rows[0] * cols[0], rows[1], cols[1])


def selected_window(scene: Scene, options: ReadOptions) -> Window:
    """The part of the grid that --window and --bounds leave."""
    window: Window | None = scene.window
    size = f"{scene.shape[1]} columns and {scene.shape[0]} rows"
    if options.window and not options.window.intersection(scene.grid):
        given = " ".join(map(str, options.window))
        raise UsageError(f"--window {given} lies outside {scene.name}, which has {size}")
    for part in (options.window, options.bounds and _window_of_bounds(scene, options.bounds)):
        window = window.intersection(part) if window and part else window
    if window is None:
        raise UsageError(f"--swath, --window and --bounds share no pixel of {scene.name}")
    return window


def _window_of_bounds(scene: Scene, bounds: tuple[float, float, float, float]) -> Window:
    import shapely

    located = scene.geolocation
    if located is None or located.crs is None:
        raise InputError(f"{scene.name} is not georeferenced; use --window in place of --bounds")
    west, south, east, north = bounds
    width = (east - west) % 360 or 360  # west > east crosses the antimeridian
    lon, lat = located.footprint(scene.grid, steps=32)
    west = float(unwrap(np.array(west + width / 2), lon.mean())) - width / 2
    boxes = [shapely.box(west + turn, south, west + turn + width, north) for turn in (-360, 0, 360)]
    outline = shapely.Polygon(np.column_stack([lon, lat]))
    if abs(lon[-1] - lon[0]) > 180:  # it rings a pole
        pole = np.copysign(90, lat[0])
        outline = shapely.Polygon([*zip(lon, lat, strict=True), (lon[-1], pole), (lon[0], pole)])
    shared = shapely.union_all(boxes).intersection(shapely.make_valid(outline))
    if shared.area:
        ring = shapely.get_coordinates(shared.segmentize(shared.length / 128))
        rows, cols = np.round(located.pixels(ring[:, 0], ring[:, 1], scene.shape), 2)
        col, row = int(np.floor(cols.min())), int(np.floor(rows.min()))
        around = Window(col, row, int(np.ceil(cols.max())) - col, int(np.ceil(rows.max())) - row)
        if window := around.intersection(scene.grid):
            return window
    covered = " ".join(map(str, located.describe(scene.grid).get("bounds") or ()))
    raise InputError(f"--bounds lies outside {scene.name}, which covers {covered}")
