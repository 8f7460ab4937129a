"""Several dates as the channels of one scene."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sar_edges.errors import InputError
from sar_edges.scenes.earth import LONLAT, reproject, wrap
from sar_edges.scenes.geolocation import Geolocation, lattice
from sar_edges.scenes.scene import Channel, Pixels, Scene, blank
from sar_edges.window import Window

_TOLERANCE, _SHIFTED_TOLERANCE = 0.5, 0.25  # pixels; the second where extents start apart


def stacked(dates: Sequence[Scene]) -> Scene:
    """The scene of dates that share a lattice of pixels, over the extent of them all."""
    first = next((date for date in dates if date.geolocation), dates[0])
    extents = [_extent(first, date) for date in dates]
    for date, extent in zip(dates, extents, strict=True):
        if sum(extent.intersection(other) is not None for other in extents) < 2:
            raise InputError(f"{date.name} shares no ground with the other dates of the --stack")
    left, top = min(each.col for each in extents), min(each.row for each in extents)
    width = max(each.col + each.width for each in extents) - left
    union = Window(left, top, width, max(each.row + each.height for each in extents) - top)
    if (
        union != first.grid
        and first.geolocation
        and (transform := first.geolocation.transform(union))
    ):
        located = Geolocation.from_transform(first.geolocation.crs, transform)
        first = replace(first, shape=union.shape, window=union.within(union), geolocation=located)
    units = [unit for date in dates for unit in date.unit_amplitudes]
    readers = [
        reader if extent == union else _placed(reader, extent.within(union))
        for date, extent in zip(dates, extents, strict=True)
        for reader in date.readers
    ]
    return replace(
        first,
        readers=readers,
        is_complex=all(date.is_complex for date in dates),
        is_complex_int16=all(date.is_complex_int16 for date in dates),
        unit_amplitudes=units if len(units) == len(readers) else (),
        summary=f"a stack of {len(dates)} dates, the first {dates[0].summary}",
        files=tuple(name for date in dates for name in date.files),
        start_time=min((date.start_time for date in dates if date.start_time), default=None),
        end_time=max((date.end_time for date in dates if date.end_time), default=None),
    )


def _extent(first: Scene, other: Scene) -> Window:
    """Where a date lies on the first one's grid."""
    here, there = first.geolocation, other.geolocation
    fault = "it has {} × {} pixels, not {} × {}".format(*other.shape, *first.shape)
    if here and there:
        offsets = _offsets(here, there, other.grid)
        on_lattice = bool(here.affine and there.affine and np.isfinite(offsets).all())
        row, col = offsets.mean(axis=0).round() if on_lattice else (0, 0)
        if not np.abs(offsets - (row, col)).max() <= (
            _SHIFTED_TOLERANCE if row or col else _TOLERANCE
        ):
            fault = _misplacement(here, there, offsets)
        elif on_lattice:
            return other.grid._replace(col=int(col), row=int(row))
        elif other.shape == first.shape:
            return other.grid
    elif other.shape == first.shape:
        return other.grid
    raise InputError(
        f"{other.name} is not on the grid of {first.name}: {fault}. --stack needs co-registered "
        "dates; resample them onto one grid first"
    )


def _offsets(here: Geolocation, there: Geolocation, window: Window) -> np.ndarray:
    """For points across a window, the rows and columns from its place `here` to that `there`."""
    rows, cols = (axis.ravel() for axis in lattice(window, 5))
    target = there.xy(rows, cols)
    origin, below, beside = (
        np.column_stack(here.xy(rows + down, cols + across))
        for down, across in ((0, 0), (1, 0), (0, 1))
    )
    try:
        if here.crs and there.crs:
            target = reproject(there.crs, here.crs, *target)
        with np.errstate(invalid="ignore"):
            gap = np.column_stack(target) - origin
            if here.crs == LONLAT:
                gap[:, 0] = wrap(gap[:, 0])
        slopes = np.stack([below - origin, beside - origin], axis=-1)
        return np.linalg.solve(slopes, gap[..., None])[..., 0]
    except (InputError, np.linalg.LinAlgError):  # too far apart for either CRS
        return np.full(origin.shape, np.nan)


def _misplacement(here: Geolocation, there: Geolocation, offsets: np.ndarray) -> str:
    if here.crs and there.crs and here.crs != there.crs:
        return f"its CRS is {there.crs[:40]}, not {here.crs[:40]}"
    if here.affine and there.affine:
        return "its pixels have another size or direction, or are shifted by a part of one"
    return f"its control points put it up to {np.abs(offsets).max():,.1f} pixels away"


def _placed(channel: Channel, extent: Window) -> Channel:
    def read(window: Window, phase: bool = False) -> Pixels:
        samples, valid = blank(window, phase)
        if part := window.intersection(extent):
            inside = part.within(window).slices
            samples[inside], valid[inside] = channel(part.within(extent), phase)
        return samples, valid

    return read
