"""Finding a weights file and reading what it says of itself. Imports no torch."""

import json
import os
from dataclasses import asdict, dataclass, field, replace
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any, get_args

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file

from sar_edges.errors import ModelError, UsageError
from sar_edges.models.spec import DEFAULT_ALPHA, FrontEndName, ModelSpec, gr_reach
from sar_edges.models.thresholds import ThresholdTable

FORMAT_VERSION = 3  # earlier ones lack only some parts of `thresholds`
METADATA_KEY = "sar_edges"
BUNDLED = Path(__file__).with_name("bundled")
DEFAULT_MODEL = "compact"
ALPHA_RANGE = (1.0, 32.0)
MAX_MARGIN = 2048
MAX_WIDTH = 8.0
SCALE_SUFFIX = ":scale"  # after a kernel's name: what its whole numbers are multiplied by
# The networks that work at a fraction of the image's size, with their bytes of memory for a pixel.
LIGHT_NETWORKS = {"compact": 64, "joint": 40}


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
    module: Any = None  # the `EdgeModel`, where the weights are in memory and not at `path`

    @property
    def is_ratio(self) -> bool:
        """Whether it is the ratio operator alone, with no network."""
        return self.spec.architecture == "gr"

    @property
    def is_joint(self) -> bool:
        """Whether it takes all of a scene's channels at once, and their phase."""
        return self.spec.architecture == "joint"

    @property
    def is_optical(self) -> bool:
        return self.spec.front_end == "optical"

    @property
    def is_light(self) -> bool:
        return self.spec.architecture in LIGHT_NETWORKS

    @property
    def pixel_bytes(self) -> int:
        """The memory that it works in, roughly."""
        if self.is_ratio:
            return 24
        if self.is_light:
            wider = 2 if "widths" in self.spec.options else 1
            return round(LIGHT_NETWORKS[self.spec.architecture] * max(self.spec.width, 1) * wider)
        return round(max(2400 * self.spec.width, 300))

    @property
    def blended_side(self) -> int | None:
        """The side of what it sees at once, if its result depends on that."""
        if self.spec.architecture == "edter":  # as near its training crops as can be
            return self.spec.options.get("crop", 320)
        return None if self.tile_independent else 576 + 2 * (self.margin + -self.margin % 16)

    @cached_property
    def own_thresholds(self) -> ThresholdTable | None:
        """The table at this model's α, where the file's covers several."""
        alpha = self.spec.options.get("alpha", DEFAULT_ALPHA)
        return self.thresholds and self.thresholds.at_scale(alpha)

    @property
    def name(self) -> str:
        return self.path.stem if self.path.parent == BUNDLED else self.path.name

    def to_metadata(self) -> dict[str, str]:
        """The header of a weights file."""
        fields = {"format_version": FORMAT_VERSION, **asdict(replace(self, module=None))}
        del fields["path"], fields["module"]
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


def model_info(model: Any = DEFAULT_MODEL, alpha: float | None = None) -> ModelInfo:
    """Describe a bundled model, a weights file or an `EdgeModel`. `alpha` is the scale of `gr`."""
    if isinstance(model, str | os.PathLike):
        path = model_path(model if isinstance(model, str) else Path(model))
        status = path.stat()
        info = _read_info(path, (status.st_ino, status.st_mtime_ns, status.st_size))
    elif hasattr(model, "front_end"):
        from sar_edges.models.weights import describe

        info = describe(model, Path(f"{model.spec.architecture} (in memory)"))
        if info.is_ratio:  # it has no weights
            return model_info("gr", alpha or model.spec.options.get("alpha"))
        info = replace(info, thresholds=model.thresholds, module=model)
    else:
        raise UsageError(
            f"a model is a name, a weights file or what load_model gives, not {type(model)}"
        )
    if alpha is None:
        return info
    if not info.is_ratio:
        raise UsageError(f"--alpha sets the scale of --model gr; {info.name} has none")
    if not ALPHA_RANGE[0] <= alpha <= ALPHA_RANGE[1]:
        raise UsageError("--alpha must lie between {:g} and {:g}".format(*ALPHA_RANGE))
    return replace(info, spec=replace(info.spec, options={"alpha": alpha}), margin=gr_reach(alpha))


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    """The tensors of a weights file, with kernels in float32 however they were stored."""
    try:
        tensors = load_file(path)
    except (SafetensorError, TypeError) as error:
        raise ModelError(f"the tensors in {path} cannot be read; get a fresh copy") from error
    for name in [name for name in tensors if name.endswith(SCALE_SUFFIX)]:
        scale, kernel = tensors.pop(name), name.removesuffix(SCALE_SUFFIX)
        if kernel in tensors and scale.shape[:1] == tensors[kernel].shape[:1]:
            tensors[kernel] = tensors[kernel] * scale
    if not all(np.isfinite(tensor).all() for tensor in tensors.values()):
        raise ModelError(f"{path} holds weights that are not finite; train it again")
    return {name: tensor.astype(np.float32, copy=False) for name, tensor in tensors.items()}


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
    if version not in (1, 2, FORMAT_VERSION):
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
