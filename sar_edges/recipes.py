"""Reading TOML recipes, with inheritance, overrides and errors that name the key."""

import tomllib
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from sar_edges.errors import RecipeError

MAX_BYTES = 1 << 20
MAX_BASES = 16  # the longest chain of inheritance

Model = TypeVar("Model", bound=BaseModel)


class Table(BaseModel):
    """A table of a recipe: read-only, with no unknown keys and no NaN."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def load_recipe(path: str | Path, schema: type[Model], overrides: Sequence[str] = ()) -> Model:
    """Read a recipe over the file or files that its `base` names, then apply `a.b=value`s."""
    values = _read(Path(path), ())
    for override in overrides:
        values = _merge(values, _parse_override(override))
    return check_recipe(values, schema, str(path))


def check_recipe(values: dict[str, Any], schema: type[Model], origin: str) -> Model:
    """Validate values; `origin` opens the message of any error."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        faults = dict.fromkeys(_explain(fault, schema) for fault in error.errors()[:5])
        raise RecipeError(f"{origin}: {'; '.join(faults)}") from None


def _read(path: Path, heirs: tuple[Path, ...]) -> dict[str, Any]:
    if not path.is_file():
        named = f", the base of {heirs[-1]}," if heirs else ""
        raise RecipeError(f"the recipe {path}{named} does not exist")
    if path.resolve() in heirs or len(heirs) > MAX_BASES:
        raise RecipeError(f"{path} is its own base, or lies under more than {MAX_BASES} recipes")
    if path.stat().st_size > MAX_BYTES:
        raise RecipeError(f"{path} is over {MAX_BYTES >> 20} MiB, so it is not a recipe")
    try:
        own = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise RecipeError(f"{path} is not TOML in UTF-8: {error}") from None
    bases = own.pop("base", [])
    values: dict[str, Any] = {}
    for base in bases if isinstance(bases, list) else [bases]:
        values = _merge(values, _read(path.parent / str(base), (*heirs, path.resolve())))
    return _merge(values, own)


def _merge(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    merged = under | over
    for key in under.keys() & over.keys():
        if isinstance(under[key], dict) and isinstance(over[key], dict):
            merged[key] = _merge(under[key], over[key])
    return merged


def _parse_override(override: str) -> dict[str, Any]:
    keys, equals, text = override.partition("=")
    if not equals:
        raise RecipeError(f"--set takes KEY=VALUE, such as schedule.steps=1000, not {override!r}")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        value = text.strip()  # a shell has taken the quotes off
    for key in reversed(keys.split(".")):
        value = {key.strip(): value}
    return value


def _explain(fault: Any, schema: type[BaseModel]) -> str:
    key = ".".join(str(part) for part in fault["loc"])
    if fault["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        known = _keys_of(schema, fault["loc"][:-1])
        close = get_close_matches(str(fault["loc"][-1]), known, 1)
        hint = f"did you mean {close[0]}?" if close else f"known keys: {', '.join(known)}"
        return f"unknown key {key}" + (f" ({hint})" if known else "")
    if fault["type"] == "missing":
        return f"{key} is missing"
    message = fault["msg"].removeprefix("Value error, ")
    if isinstance(fault["input"], dict):
        return f"{key}: {message}" if key else message
    return f"{key} = {fault['input']!r:.60}: {message[0].lower()}{message[1:]}"


def _keys_of(schema: Any, location: tuple[str | int, ...]) -> list[str]:
    """The keys that the table at `location` may have."""
    fields = getattr(schema, "model_fields", None)
    kinds = (
        {name: field.annotation for name, field in fields.items()}
        if fields
        else getattr(schema, "__annotations__", {})
    )
    if not location:
        return list(kinds)
    kind = kinds.get(location[0])
    return [key for option in get_args(kind) or [kind] for key in _keys_of(option, location[1:])]
