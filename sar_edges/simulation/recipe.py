"""What a speckled set is made from."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from sar_edges.errors import UsageError
from sar_edges.recipes import Table, check_recipe, load_recipe
from sar_edges.simulation.augmentation import PRESETS, Augmentation
from sar_edges.simulation.ground import Style
from sar_edges.simulation.speckle import MAX_LOOKS
from sar_edges.speckle import SENSORS, Spectra, Spectrum

MAX_IMAGES = 10_000_000


class PhotographSet(Table):
    """Labelled photographs: a folder, a list file or a pack."""

    path: str
    labels: str | None = None  # a folder of labels kept apart
    split: str = "all"
    modality: Literal["rgb", "hha"] = "rgb"
    augmentation: Augmentation = Augmentation()

    @field_validator("augmentation", mode="before")
    @classmethod
    def _look_up(cls, value: Any) -> Any:
        return _named(PRESETS, value) if isinstance(value, str) else value


class Procedural(Table):
    """Scenes that the simulator draws itself."""

    count: int = Field(ge=1, le=MAX_IMAGES)
    size: int = Field(default=256, ge=32, le=4096)
    squeeze: float = Field(default=1, ge=0.1, le=10)  # a row's depth on the ground, in columns
    style: Style = Style()


class Filter(Table):
    """A sensor's spectrum along one axis."""

    bandwidth: float = Field(default=1, ge=0.05, le=1)
    window: float = Field(default=1, ge=0.5, le=1)


class Sensor(Table):
    """The spectra down the rows and along them. The default leaves speckle white."""

    azimuth: Filter = Filter()
    range: Filter = Filter()

    @property
    def spectra(self) -> Spectra:
        """The spectra as the speckle simulator takes them."""
        return Spectrum(**dict(self.azimuth)), Spectrum(**dict(self.range))


class SetRecipe(Table):
    """A whole recipe. Paths count from the working folder."""

    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    looks: float = Field(default=1, ge=1, le=MAX_LOOKS)
    sensor: Sensor = Sensor()
    dtype: Literal["float32", "float16"] = "float32"
    sources: dict[str, PhotographSet] = Field(default_factory=dict)
    procedural: Procedural | None = None

    @field_validator("sensor", mode="before")
    @classmethod
    def _look_up(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        azimuth, across = _named(SENSORS, value)
        return {"azimuth": vars(azimuth), "range": vars(across)}

    @model_validator(mode="after")
    def _has_a_source(self) -> Self:
        if not self.sources and not self.procedural:
            raise ValueError("there is nothing to simulate; add [sources.NAME] or [procedural]")
        return self


def _named(choices: dict[str, Any], name: str) -> Any:
    if name.lower() not in choices:
        raise ValueError(f"choose from {', '.join(choices)}, or give a table")
    return choices[name.lower()]


def open_recipe(
    source: str | Path,
    settings: dict[str, Any],
    source_settings: dict[str, Any],
    overrides: Sequence[str] = (),
) -> SetRecipe:
    """The recipe in a TOML file, or the one for a data set, with other settings laid over it.

    `source_settings` apply to every source. Settings that are None are left alone.
    """
    if Path(source).suffix.lower() == ".toml":
        values = load_recipe(source, SetRecipe, overrides).model_dump()
    elif overrides:
        raise UsageError(f"--set changes a .toml recipe, which {source} is not")
    else:
        values = {"sources": {"main": {"path": str(source)}}}
    changes = _given(source_settings)
    if changes and not values["sources"]:
        raise UsageError(f"{source} has no photographs for {', '.join(changes)} to apply to")
    sources = {name: table | changes for name, table in values["sources"].items()}
    return check_recipe(values | _given(settings) | {"sources": sources}, SetRecipe, str(source))


def _given(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value is not None}
