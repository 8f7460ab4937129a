"""The files that the benchmarks read. Each is made when first needed, and kept in the folder."""

import os
import warnings
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import rasterio
from rasterio.transform import from_origin

from bench.ground import SIDE, complex_rows
from tests.safe_products import Layout, annotation, write_product

SWATH = Layout(bursts=9, lines=1500, samples=21_600)
QUICK_SWATH = Layout(bursts=3, lines=700, samples=5_000)


@dataclass
class Inputs:
    folder: Path
    quick: bool

    @property
    def layout(self) -> Layout:
        return QUICK_SWATH if self.quick else SWATH

    @property
    def pixels(self) -> int:
        return int(np.prod(self.layout.stored_shape))

    @cached_property
    def rows(self) -> np.ndarray:
        return complex_rows(self.layout.samples)

    def swath(self) -> Path:
        """A CInt16 TIFF with a strip for each row, as in a Sentinel-1 product."""
        return self._made("swath.tif", lambda path: self._repeat(path, self.rows, "complex_int16"))

    def amplitude(self) -> Path:
        """The swath for Orfeo ToolBox, which misreads complex input."""
        return self._made(
            "amplitude.tif", lambda path: self._repeat(path, abs(self.rows), "float32")
        )

    def amplitude_crop(self, shape: tuple[int, int]) -> Path:
        """The top left corner of `amplitude`."""

        def make(path: Path) -> None:
            with _create(path, shape, "float32") as tiff:
                tiff.write(abs(self.rows[np.arange(shape[0]) % len(self.rows), : shape[1]]), 1)

        return self._made("amplitude{}x{}.tif".format(*shape), make)

    def dates(self, count: int) -> list[Path]:
        """The swath under other names. That they are alike does not change the time they take."""
        names = (f"date{number}.tif" for number in range(count))
        return [self._made(name, lambda path: os.link(self.swath(), path)) for name in names]

    def product(self, swaths: int) -> Path:
        """A SAFE folder in which each sub-swath has the pixels of `swath`."""
        layout = replace(self.layout, swaths=("IW1", "IW2", "IW3")[:swaths])

        def make(path: Path) -> None:
            with warnings.catch_warnings(action="ignore"):  # its TIFFs have no transform
                write_product(path, Layout(swaths=layout.swaths))
            for name, xml in zip(layout.swaths, sorted(path.glob("annotation/*.xml")), strict=True):
                xml.write_text(annotation(layout, name))
                tiff = path / "measurement" / f"{xml.stem}.tiff"
                tiff.unlink()
                os.link(self.swath(), tiff)

        return self._made(f"product{swaths}.SAFE", make)

    def zipped(self) -> Path:
        def make(path: Path) -> None:
            with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                for file in sorted(self.product(1).rglob("*")):
                    archive.write(file, file.relative_to(self.folder))

        return self._made("product.zip", make)

    def mosaic(self, down: int, across: int) -> Path:
        """A virtual raster of so many swaths."""
        height, width = self.layout.stored_shape
        size = f'xSize="{width}" ySize="{height}"'
        sources = "".join(
            f'<SimpleSource><SourceFilename relativeToVRT="1">{self.swath().name}</SourceFilename>'
            f'<SrcRect xOff="0" yOff="0" {size}/>'
            f'<DstRect xOff="{column * width}" yOff="{row * height}" {size}/></SimpleSource>'
            for row, column in np.ndindex(down, across)
        )
        text = (
            f'<VRTDataset rasterXSize="{across * width}" rasterYSize="{down * height}">'
            f'<VRTRasterBand dataType="CInt16" band="1">{sources}</VRTRasterBand></VRTDataset>'
        )
        return self._made(f"mosaic{down}x{across}.vrt", lambda path: path.write_text(text))

    def chips(self, count: int, side: int) -> Path:
        """A folder of small CInt16 TIFFs."""

        def make(folder: Path) -> None:
            folder.mkdir()
            corners = np.random.default_rng(0).integers(
                0, np.subtract(self.rows.shape, side - 1), (count, 2)
            )
            for number, (top, left) in enumerate(corners):
                with _create(folder / f"{number}.tif", (side, side), "complex_int16") as tiff:
                    tiff.write(self.rows[top : top + side, left : left + side], 1)

        return self._made(f"chips{count}x{side}", make)

    def _made(self, name: str, make: Callable[[Path], object]) -> Path:
        path = self.folder / name
        if not path.exists():
            partial = path.with_name(f"partial-{os.getpid()}-{name}")
            make(partial)
            partial.rename(path)
            os.sync()  # or writing it back would slow the first measurement
        return path

    def _repeat(self, path: Path, rows: np.ndarray, dtype: str) -> None:
        height, width = self.layout.stored_shape
        with _create(path, (height, width), dtype) as tiff:
            for top in range(0, height, SIDE):
                block = rows[: height - top]
                tiff.write(block, 1, window=((top, top + len(block)), (0, width)))


def _create(path: Path, shape: tuple[int, int], dtype: str) -> rasterio.io.DatasetWriter:
    place = {"crs": "EPSG:32632", "transform": from_origin(400_000, 5_000_000, 4, 14)}
    return rasterio.open(path, "w", "GTiff", shape[1], shape[0], 1, dtype=dtype, **place)
