"""GDAL's creation options (`--co`), as far as they leave a lossless Cloud-Optimized GeoTIFF."""

from collections.abc import Iterable
from dataclasses import dataclass

from sar_edges.errors import UsageError

_YES, _NO = ("YES", "TRUE", "ON", "1"), ("NO", "FALSE", "OFF", "0")
_LEVEL_NAMES = {"DEFLATE": "ZLEVEL", "ZSTD": "ZSTD_LEVEL", "LZMA": "LZMA_PRESET"}
_BLOCK_SIDES = range(64, 4097, 16)
_CHOICES: dict[str, tuple[str, ...] | range] = {
    "COMPRESS": ("DEFLATE", "LZW", "ZSTD", "LZMA", "PACKBITS", "NONE"),
    "PREDICTOR": ("1", "2", "3", "NO", "YES", "STANDARD", "FLOATING_POINT"),
    "LEVEL": range(1, 23),
    "ZLEVEL": range(1, 10),
    "ZSTD_LEVEL": range(1, 23),
    "LZMA_PRESET": range(10),
    "BIGTIFF": ("IF_NEEDED", "IF_SAFER", *_YES, *_NO),
    "BLOCKSIZE": _BLOCK_SIDES,
    "BLOCKXSIZE": _BLOCK_SIDES,
    "BLOCKYSIZE": _BLOCK_SIDES,
    "TILED": _YES,
    "GEOTIFF_VERSION": ("AUTO", "1.0", "1.1"),
    "GEOTIFF_KEYS_FLAVOR": ("STANDARD", "ESRI_PE"),
}
_WITHOUT_EFFECT = ("NUM_THREADS", "INTERLEAVE", "SPARSE_OK", "COPY_SRC_OVERVIEWS")


@dataclass(frozen=True)
class TiffFormat:
    """Checked creation options, under the names of the GTiff driver or of the COG driver."""

    given: dict[str, str]

    @classmethod
    def parse(cls, options: Iterable[str]) -> "TiffFormat":
        given = {}
        for option in options:
            name, _, value = (part.strip().upper() for part in option.partition("="))
            if not value:
                raise UsageError(f"--co takes NAME=VALUE, such as COMPRESS=LZW, not {option!r}")
            if name not in _WITHOUT_EFFECT:
                _check(name, value)
                given[name] = value
        if "LEVEL" in given and (name := _LEVEL_NAMES.get(given.get("COMPRESS", "DEFLATE"), "")):
            _check(name, given.setdefault(name, given["LEVEL"]))
        return cls(given)

    @property
    def big(self) -> bool:
        return self.given.get("BIGTIFF") in _YES

    def tile_shape(self, default: int) -> tuple[int, int]:
        side = self.given.get("BLOCKSIZE", default)
        return int(self.given.get("BLOCKYSIZE", side)), int(self.given.get("BLOCKXSIZE", side))

    def codec(self, floats: bool) -> dict[str, str]:
        """The GTiff driver's options for compression."""
        codec = {"COMPRESS": "DEFLATE"} | self._only("COMPRESS", *_LEVEL_NAMES.values())
        predictor = self.given.get("PREDICTOR", "1")
        if predictor not in ("1", "NO") and codec["COMPRESS"] not in ("PACKBITS", "NONE"):
            codec["PREDICTOR"] = "3" if floats and predictor not in ("2", "STANDARD") else "2"
        return codec

    @property
    def geokeys(self) -> dict[str, str]:
        """The GTiff driver's options for the CRS."""
        return self._only("GEOTIFF_VERSION", "GEOTIFF_KEYS_FLAVOR")

    def _only(self, *names: str) -> dict[str, str]:
        return {name: value for name, value in self.given.items() if name in names}


def _check(name: str, value: str) -> None:
    choices = _CHOICES.get(name)
    if choices is None:
        raise UsageError(f"--co {name} is not supported; these are: {', '.join(_CHOICES)}")
    if value not in map(str, choices):
        if isinstance(choices, range):
            allowed = f"one of {choices[0]}, {choices[1]} ... {choices[-1]}"
        else:
            allowed = f"{' or '.join(choices)} in a lossless Cloud-Optimized GeoTIFF"
        raise UsageError(f"--co {name} is {allowed}, not {value}")
