"""What a training recipe may say. docs/training.md explains each key."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from sar_edges.datasets import LabelRule
from sar_edges.models.architectures import ARCHITECTURES, CLASSIFIERS
from sar_edges.models.metadata import MAX_WIDTH
from sar_edges.models.spec import FrontEndName, ModelSpec
from sar_edges.recipes import Table
from sar_edges.speckle import SENSORS

VALIDATION_SEED = 2**31  # no recipe's own, and the same for all, so that runs compare


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _portable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _portable(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_portable(each) for each in value]
    return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value


def _span(least: float, most: float) -> AfterValidator:
    def check(values: list[float]) -> list[float]:
        if len(values) not in (1, 2) or not least <= values[0] <= values[-1] <= most:
            raise ValueError(f"give one number, or [lowest, highest], from {least:g} to {most:g}")
        return [values[0], values[-1]]

    return AfterValidator(check)


def _known(name: str, names: Any) -> str:
    if name.lower() not in names:
        raise ValueError(f"choose from {', '.join(names)}")
    return name.lower()


Share = Annotated[float, Field(ge=0, le=1)]
Texts = Annotated[list[str], BeforeValidator(_listed)]
Numbers = Annotated[list[float], BeforeValidator(_listed)]


class Model(Table):
    architecture: str = ""  # empty: the whole model is that of `weights`
    front_end: FrontEndName = "gr"
    width: float = Field(default=1.0, gt=0, le=MAX_WIDTH)
    options: dict[str, Any] = Field(default_factory=dict)
    weights: str = ""
    pretrained: Texts = Field(default_factory=list)
    frozen_statistics: bool = False
    retained: Share = 0.0

    @field_validator("architecture")
    @classmethod
    def _check_architecture(cls, name: str) -> str:
        return name and _known(name, ARCHITECTURES | CLASSIFIERS)

    @model_validator(mode="after")
    def _check_named(self) -> Self:
        if not (self.architecture or self.weights):
            raise ValueError("give model.architecture, or model.weights to fine-tune")
        if self.retained and not self.weights:
            raise ValueError("model.retained needs model.weights")
        return self

    @property
    def spec(self) -> ModelSpec:
        return ModelSpec(self.architecture, self.front_end, self.width, self.options)


class Data(Table):
    kind: Literal["photographs", "scenes", "speckled", "rasters", "classes"] = "photographs"
    sources: Texts = Field(default_factory=list)
    labels: str = ""
    split: str = "fit"
    exclude: Texts = Field(default_factory=list)
    modality: Literal["rgb", "hha"] = "rgb"
    scale: Literal["amplitude", "intensity", "db"] | None = None
    colour: bool = True
    crop: int = Field(default=128, ge=0, le=4096)
    batch: int = Field(default=16, ge=1, le=4096)
    workers: int = Field(default=2, ge=0, le=256)
    memory: float = Field(default=2.0, ge=0)  # GiB

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if self.kind != "scenes" and not self.sources:
            raise ValueError("data.sources must name a data set")
        if self.crop < 16 and (self.crop or self.kind in ("scenes", "classes")):
            raise ValueError("data.crop must be at least 16, or 0 for a data set's whole images")
        return self


class Augment(Table):
    flip: bool = True
    angles: int = Field(default=1, ge=1, le=3600)
    scales: Annotated[Numbers, _span(0.25, 4)] = Field(default=[1.0, 1.0])
    tilt: float = Field(default=0.0, ge=0, le=180)
    trim: int = Field(default=0, ge=0, le=256)
    holes: Share = 0.0
    aspect: float = Field(default=1.0, ge=1, le=4)
    brightness: Share = 0.0
    contrast: Share = 0.0
    saturation: Share = 0.0
    gamma: float = Field(default=1.0, ge=1, le=4)
    mixing: Share = 0.0
    negatives: Share = 0.0

    @property
    def resamples(self) -> bool:
        """Whether a crop's pixels may fall between the image's."""
        turns = self.angles not in (1, 2, 4) or self.tilt > 0
        return turns or self.scales != [1, 1] or self.aspect != 1


class FreshSpeckle(Table):
    looks: Annotated[Numbers, _span(1, 1000)] = Field(default=[1.0, 1.0])
    sensors: Texts = Field(default=["white"], min_length=1)

    @field_validator("sensors")
    @classmethod
    def _check_sensors(cls, names: list[str]) -> list[str]:
        return [_known(name, SENSORS) for name in names]


class Loss(Table):
    kind: Literal["network", "bce"] = "network"
    sides: float = Field(default=1.0, ge=0)
    edge_weight: float = Field(default=1.0, gt=0)
    auxiliary: float = Field(default=0.0, ge=0)
    teacher: str = ""
    teacher_share: Share = 0.5


class Optimiser(Table):
    kind: Literal["adamw", "adam", "sgd", "muon"] = "adamw"
    rate: float = Field(default=2e-3, gt=0)
    decay: float = Field(default=0.01, ge=0)
    momentum: float = Field(default=0.9, ge=0, lt=1)
    beta2: float = Field(default=0.999, ge=0, lt=1)
    multipliers: bool = False
    clip: float = Field(default=0.0, ge=0)
    accumulate: int = Field(default=1, ge=1, le=4096)
    ema: float = Field(default=0.0, ge=0, lt=1)


class Schedule(Table):
    steps: int = Field(default=0, ge=0)
    epochs: float = Field(default=0.0, ge=0, le=1e9)
    minutes: float = Field(default=0.0, ge=0)
    kind: Literal["cosine", "step", "polynomial"] = "cosine"
    warmup: float = Field(default=0.03, ge=0, lt=1)
    drops: list[Share] = Field(default_factory=list)
    power: float = Field(default=0.9, gt=0)
    floor: Share = 0.0

    @model_validator(mode="after")
    def _check_end(self) -> Self:
        if not (self.steps or self.epochs or self.minutes):
            raise ValueError("give schedule.steps, schedule.epochs or schedule.minutes")
        return self


class Validation(Table):
    times: int = Field(default=10, ge=0)
    measure: Literal["loss", "ods"] = "loss"
    sources: Texts = Field(default_factory=list)
    split: str = "holdout"
    crops: int = Field(default=128, ge=1, le=100_000)
    tolerance: float = Field(default=0.0075, gt=0, le=0.05)
    tolerance_pixels: float = Field(default=3.0, gt=0, le=32)  # for SAR rasters

    @field_validator("split")
    @classmethod
    def _check_not_test(cls, split: str) -> str:
        if "test" in split.lower():
            raise ValueError("a checkpoint chosen on the test split has no honest test score")
        return split


class Run(Table):
    """What may change when a run resumes."""

    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    cudnn_benchmark: bool = False
    cuda_graph: bool = False
    compile: bool = False
    log_steps: int = Field(default=50, ge=1)
    checkpoint_minutes: float = Field(default=2.0, ge=0)
    calibration_pixels: float | None = Field(default=None, ge=0, le=1e9)  # None: `calibrate`'s own
    calibration_floor: float | None = Field(default=None, ge=0, lt=1)
    storage: Literal["float32", "float16", "int8"] = "float32"


class Recipe(Table):
    """A whole training run."""

    seed: int = Field(default=0, ge=0, lt=2**31)
    model: Model
    data: Data
    scenes: dict[str, Any] = Field(default_factory=dict)
    labels: LabelRule = LabelRule()
    augment: Augment = Augment()
    speckle: FreshSpeckle = FreshSpeckle()
    loss: Loss = Loss()
    optimiser: Optimiser = Optimiser()
    schedule: Schedule
    validation: Validation = Validation()
    run: Run = Run()

    @property
    def is_for_validation(self) -> bool:
        return self.seed == VALIDATION_SEED

    @property
    def fine_tunes(self) -> bool:
        """Whether a trained model goes on with a user's own rasters."""
        return bool(self.model.weights) and self.data.kind == "rasters"

    @property
    def validates_by_ods(self) -> bool:
        """On a user's labels the loss falls as strengths are rescaled, even if the edges worsen."""
        return self.validation.measure == "ods" or self.data.kind == "rasters"

    def portable(self) -> dict[str, Any]:
        """The recipe for a weights file, which may be shared: absolute paths are cut to names."""
        return _portable(self.model_dump(mode="json"))

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        kind = self.data.kind
        faults = {
            'a classifier and data.kind = "classes" go together': (
                (kind == "classes") != (self.model.architecture in CLASSIFIERS)
            ),
            "procedural scenes have no epochs; give schedule.steps or schedule.minutes": (
                kind == "scenes" and self.schedule.epochs
            ),
            "resampling would change the speckle of these images; set augment.angles to 1, 2 or 4, "
            "augment.tilt to 0, and augment.scales and augment.aspect to 1": (
                kind in ("speckled", "rasters") and self.augment.resamples
            ),
            'loss.auxiliary needs clean images, which only data.kind = "photographs" has': (
                kind != "photographs" and self.loss.auxiliary
            ),
            'data.exclude and data.labels need data.kind = "photographs" or "rasters"': (
                kind not in ("photographs", "rasters") and (self.data.exclude or self.data.labels)
            ),
            "run.cuda_graph needs a data.crop, optimiser.accumulate = 1 and run.compile = false": (
                self.run.cuda_graph
                and (not self.data.crop or self.optimiser.accumulate > 1 or self.run.compile)
            ),
            "a classifier takes no loss table": kind == "classes" and self.loss != Loss(),
            'validation.measure = "ods" needs a data set with edge labels': (
                kind in ("scenes", "classes") and self.validation.measure == "ods"
            ),
            "labels.share must lie above 0 and at most at 1, and labels.votes at 0 or above": (
                not 0 < self.labels.share <= 1 or self.labels.votes < 0
            ),
        }
        if found := [message for message, fault in faults.items() if fault]:
            raise ValueError("; ".join(found))
        return self
