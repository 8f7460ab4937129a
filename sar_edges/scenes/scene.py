"""The one thing that the rest of the package knows about inputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from sar_edges.errors import InputError, UsageError
from sar_edges.speckle import Speckle
from sar_edges.window import Window

if TYPE_CHECKING:
    from sar_edges.scenes.geolocation import Geolocation

MAX_ROWS = 2_000_000
MAX_COLUMNS = 500_000
MAX_PIXELS = 50_000_000_000
MAX_BANDS = 4096  # in a file
MAX_CHANNELS = 256  # read from it

Pixels = tuple[np.ndarray, np.ndarray]  # samples, 0 where invalid, and bool validity


class Channel(Protocol):
    """One polarisation or date. It gives new (H, W) arrays, which the caller may change."""

    def __call__(self, window: Window, phase: bool = False, /) -> Pixels:
        """Float32 amplitude, or complex64 with `phase`, which only complex data is asked for."""


def blank(window: Window, phase: bool = False, allocate: Callable[..., Any] = np.zeros) -> Pixels:
    """Arrays for a window's pixels, of which none is valid."""
    samples = allocate(window.shape, np.complex64 if phase else np.float32)
    return samples, allocate(window.shape, bool)


@dataclass
class Scene:
    """Amplitude and validity for any window of a grid, with what is known about it."""

    name: str
    shape: tuple[int, int]  # rows and columns of the full grid
    readers: list[Channel]
    summary: str  # how it is read, in one phrase
    window: Window = Window(0, 0, 0, 0)  # noqa: RUF009  # what outputs cover; all, unless given
    geolocation: Geolocation | None = None
    spacing: tuple[float, float] | None = None  # ground metres per row, per column
    speckle_zones: tuple[tuple[int, Speckle], ...] = ()  # by first column; () where unknown
    is_complex: bool = False  # whether every channel has its phase
    concurrent: bool = False  # whether several threads may read at once
    is_complex_int16: bool = False  # whether its complex samples are, as a rule, pairs of int16
    unit_amplitudes: Sequence[Channel] = ()  # for each channel, how a sigma nought of 1 would read
    files: tuple[str, ...] = ()
    start_time: datetime | None = None  # UTC
    end_time: datetime | None = None
    details: dict[str, Any] = field(default_factory=dict)  # what `info` adds for this format
    resources: ExitStack = field(default_factory=ExitStack)

    def __post_init__(self) -> None:
        check_size(self.name, self.shape)
        if len(self.readers) > MAX_CHANNELS:
            raise InputError(
                f"{self.name} gives {len(self.readers)} channels; the limit is {MAX_CHANNELS}"
            )
        if not self.window.width:
            self.window = self.grid

    @property
    def grid(self) -> Window:
        """The full grid as a window."""
        return full_window(self.shape)

    @property
    def channels(self) -> int:
        return len(self.readers)

    def read(self, window: Window) -> Pixels:
        """Amplitude (channels, H, W), and where any channel is valid (H, W), inside the grid."""
        amplitude, known = self.read_channels(window)
        return amplitude, known[0] if self.channels == 1 else np.asarray(known.any(axis=0))

    def read_channels(self, window: Window, phase: bool = False) -> Pixels:
        """Samples (channels, H, W), zero where they are not known, and where each is known.

        They are complex64 with `phase` if the scene is complex, and otherwise float32 amplitude.
        """
        return self._gather(self.readers, window, phase and self.is_complex)

    def calibration(self, window: Window) -> np.ndarray | None:
        """The factor (channels, H, W) that turns intensity into sigma nought at known pixels.

        It is None unless the scene is a Sentinel-1 product that has its calibration tables.
        """
        if not self.unit_amplitudes:
            return None
        factor, known = self._gather(self.unit_amplitudes, window, False)
        return np.reciprocal(np.square(factor, out=factor), out=factor, where=known)

    def _gather(self, readers: Sequence[Channel], window: Window, phase: bool) -> Pixels:
        if window.intersection(self.grid) != window:
            raise UsageError(f"{window} is not inside the grid of {self.name}, {self.grid}")
        each = (reader(window, True) if phase else reader(window) for reader in readers)
        if len(readers) == 1:
            first, valid = next(each)
            return np.ascontiguousarray(first)[None], np.ascontiguousarray(valid)[None]
        samples = np.empty((len(readers), *window.shape), np.complex64 if phase else np.float32)
        known = np.empty(samples.shape, bool)
        for index, pixels in enumerate(each):
            samples[index], known[index] = pixels
        return samples, known

    def describe(self) -> dict[str, Any]:
        """What was found and how it will be read, as plain values."""
        return {
            "input": self.name,
            "read_as": self.summary,
            "width": self.shape[1],
            "height": self.shape[0],
            "window": self.window._asdict(),
            "channels": self.channels,
            **self.details,
            "start_time": self.start_time and self.start_time.isoformat(),
            "end_time": self.end_time and self.end_time.isoformat(),
            "spacing_m": self.spacing and [round(metres, 3) for metres in self.spacing],
            "speckle": [
                {"column": col} | {key: round(value, 3) for key, value in asdict(zone).items()}
                for col, zone in self.speckle_zones
            ],
            "geolocation": self.geolocation and self.geolocation.describe(self.window),
        }

    def close(self) -> None:
        self.resources.close()

    def __enter__(self) -> Scene:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def full_window(shape: tuple[int, ...]) -> Window:
    """The window that covers a grid."""
    return Window(0, 0, shape[1], shape[0])


def widened(window: Window, margin: int, shape: tuple[int, int]) -> Window:
    """A window with context on each side, as far as the grid has any."""
    col, row, width, height = window
    wider = Window(col - margin, row - margin, width + 2 * margin, height + 2 * margin)
    return wider.intersection(full_window(shape)) or window


def parse_time(text: str | None) -> datetime | None:
    """An ISO 8601 time, in UTC unless it says otherwise; None if it is not one."""
    try:
        time = datetime.fromisoformat((text or "").strip())
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None


def check_size(name: str, shape: tuple[int, int]) -> None:
    """Refuse an empty grid, and one larger than any real scene."""
    rows, cols = shape
    if rows < 1 or cols < 1:
        raise InputError(f"{name} is empty: it has {rows} rows and {cols} columns")
    if rows > MAX_ROWS or cols > MAX_COLUMNS or rows * cols > MAX_PIXELS:
        raise InputError(
            f"{name} claims {rows:,} rows and {cols:,} columns; the limits are {MAX_ROWS:,} rows, "
            f"{MAX_COLUMNS:,} columns and {MAX_PIXELS:,} pixels. If it is not damaged, split it"
        )
