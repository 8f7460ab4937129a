"""Finding a weights file and reading what it says of itself. Imports no torch."""

import json
from dataclasses import asdict, dataclass, field, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, get_args

from safetensors import SafetensorError, safe_open

from sar_edges.detection.thresholds import ThresholdTable
from sar_edges.errors import ModelError, UsageError
from sar_edges.models.spec import FrontEndName, ModelSpec, gr_reach

FORMAT_VERSION = 2  # version 1 lacks only `thresholds.border`
METADATA_KEY = "sar_edges"
BUNDLED = Path(__file__).with_name("bundled")
DEFAULT_MODEL = "compact"
ALPHA_RANGE = (1.0, 32.0)
MAX_MARGIN = 2048
MAX_WIDTH = 8.0


@dataclass(frozen=True)
class ModelInfo:
    """All that detection needs to know of a model, short of its tensors."""

    path: Path
    spec: ModelSpec
    margin: int
    alignment: int
    tile_independent: bool
    suppression_radius: int
    parameters: int
    thresholds: ThresholdTable | None = None
    recipe: dict[str, Any] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.path.stem if self.path.parent == BUNDLED else self.path.name

    def to_metadata(self) -> dict[str, str]:
        """The header of a weights file."""
        fields = {"format_version": FORMAT_VERSION, **asdict(self)}
        del fields["path"]
        return {METADATA_KEY: json.dumps(fields, separators=(",", ":"), default=str)}


@cache
def bundled_names() -> list[str]:
    return sorted(path.stem for path in BUNDLED.glob("*.safetensors"))


def model_path(model: str | Path) -> Path:
    """The file behind a bundled model's name, a weights file or a training run's folder."""
    if isinstance(model, str) and model.lower() in bundled_names():
        return BUNDLED / f"{model.lower()}.safetensors"
    path = Path(model)
    if path.is_dir():
        path /= "model.safetensors"
    if not path.is_file():
        raise UsageError(
            f"no model {str(model)!r}; give a weights file or one of {', '.join(bundled_names())}"
        )
    return path


def model_info(model: str | Path = DEFAULT_MODEL, alpha: float | None = None) -> ModelInfo:
    """Describe a model. `alpha` sets the scale of `gr`."""
    path = model_path(model)
    status = path.stat()
    info = _read_info(path, (status.st_ino, status.st_mtime_ns, status.st_size))
    if alpha is None:
        return info
    if info.spec.architecture != "gr":
        raise UsageError(f"--alpha sets the scale of --model gr; {info.name} has none")
    if not ALPHA_RANGE[0] <= alpha <= ALPHA_RANGE[1]:
        raise UsageError("--alpha must lie between {:g} and {:g}".format(*ALPHA_RANGE))
    return replace(info, spec=replace(info.spec, options={"alpha": alpha}), margin=gr_reach(alpha))


@lru_cache(maxsize=16)
def _read_info(path: Path, _identity: tuple[int, ...]) -> ModelInfo:
    try:
        with safe_open(path, "numpy") as file:
            fields = json.loads((file.metadata() or {})[METADATA_KEY])
        version = fields["format_version"]
    except (SafetensorError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise ModelError(
            f"{path} is not a sar-edges weights file, or is cut short; "
            "use the model.safetensors that `sar-edges train` writes"
        ) from error
    if version not in (1, FORMAT_VERSION):
        raise ModelError(f"{path} has weights format {version!r}; upgrade sar-edges to read it")
    try:
        return _parse(path, fields)
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise ModelError(f"{path} has damaged metadata ({error}); get a fresh copy") from error


def _parse(path: Path, fields: dict[str, Any]) -> ModelInfo:
    def count(key: str, least: int, most: int) -> int:
        if type(fields[key]) is not int or not least <= fields[key] <= most:
            raise ValueError(f"{key} must be a whole number from {least} to {most}")
        return fields[key]

    spec = fields["spec"]
    if not 0 < spec["width"] <= MAX_WIDTH:
        raise ValueError(f"width must be above 0 and at most {MAX_WIDTH:g}")
    options = dict(spec["options"])
    if spec["front_end"] not in get_args(FrontEndName):
        raise ValueError("the front end is unknown")
    has_alpha = spec["architecture"] == "gr" or "alpha" in options
    if has_alpha and not ALPHA_RANGE[0] <= options["alpha"] <= ALPHA_RANGE[1]:
        raise ValueError("alpha is out of range")
    return ModelInfo(
        path=path,
        spec=ModelSpec(str(spec["architecture"]), spec["front_end"], spec["width"], options),
        margin=count("margin", 0, MAX_MARGIN),
        alignment=count("alignment", 1, MAX_MARGIN),
        tile_independent=bool(fields["tile_independent"]),
        suppression_radius=count("suppression_radius", 1, 8),
        parameters=count("parameters", 0, 2**40),
        thresholds=None if fields["thresholds"] is None else ThresholdTable(**fields["thresholds"]),
        recipe=dict(fields["recipe"]),
        scores={str(key): float(value) for key, value in dict(fields["scores"]).items()},
    )
