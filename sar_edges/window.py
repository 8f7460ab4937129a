"""Rectangles of pixels."""

from typing import NamedTuple


class Window(NamedTuple):
    """A rectangle of pixels, in the order of GDAL's `-srcwin`."""

    col: int
    row: int
    width: int
    height: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.row, self.row + self.height), slice(self.col, self.col + self.width)

    def intersection(self, other: "Window") -> "Window | None":
        """The shared pixels, or None if there are none."""
        col, row = max(self.col, other.col), max(self.row, other.row)
        width = min(self.col + self.width, other.col + other.width) - col
        height = min(self.row + self.height, other.row + other.height) - row
        return Window(col, row, width, height) if width > 0 and height > 0 else None

    def within(self, outer: "Window") -> "Window":
        """The same pixels, counted from the corner of `outer`."""
        return self._replace(col=self.col - outer.col, row=self.row - outer.row)
