"""The base of every settings class, and the one place that turns a TOML file into one."""

import itertools
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from ocdata.errors import OcdataError, unknown

MAX_SETTINGS_BYTES, MAX_KEYS, MAX_DEPTH = 1_000_000, 2000, 20


# For a setting whose choices are lower-case words.
ANY_CASE = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)


class Frozen(BaseModel):
    """Immutable settings that refuse unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


Model = TypeVar("Model", bound=BaseModel)


def read_toml(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_SETTINGS_BYTES:
        raise OcdataError(f"{path} is over {MAX_SETTINGS_BYTES:,} bytes, too large for a settings file.")
    try:
        return _within_limits(tomllib.loads(path.read_text(encoding="utf-8-sig")), path)
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise OcdataError(f"{path} is not valid TOML in UTF-8: {error}. Correct it and try again.") from None


def _within_limits(values: dict[str, Any], source: str | Path) -> dict[str, Any]:
    level: list[Any] = [values]
    keys = 0
    for _ in range(MAX_DEPTH + 1):
        tables = [value for value in level if isinstance(value, dict)]
        lists = [value for value in level if isinstance(value, list)]
        keys += sum(map(len, tables))
        level = list(itertools.chain(*(table.values() for table in tables), *lists))
    if level or keys > MAX_KEYS:
        raise OcdataError(f"{source} has over {MAX_KEYS:,} keys or {MAX_DEPTH} levels. Simplify it.")
    return values


def validate(model: type[Model], values: Mapping[str, Any], source: str | Path) -> Model:
    """Build `model`, or say which setting in `source` is wrong. Values are never echoed."""
    try:
        return model.model_validate(values)
    except ValidationError as invalid:
        error = invalid.errors()[0]
    key = ".".join(map(str, error["loc"]))
    if error["type"] == "extra_forbidden":
        raise OcdataError(f"{source}: {unknown('setting', key, _dotted_names(model))}")
    cause = error["msg"].removeprefix("Value error, ").rstrip(".")
    raise OcdataError(f"{source}: {key + ': ' if key else ''}{cause}.")


def _dotted_names(model: type[BaseModel]) -> list[str]:
    names = []
    for name, field in model.model_fields.items():
        names.append(name)
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            names += [f"{name}.{inner}" for inner in _dotted_names(field.annotation)]
    return names


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `changes` laid over it, table by table."""
    result = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        result[key] = merged(base[key], value) if both_tables else value
    return result


def parse_assignments(assignments: list[str]) -> dict[str, Any]:
    """Nested settings from `--set relax.fmax=0.05` options. What is not a TOML value is text."""
    values: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise OcdataError(f"--set {assignment}: write it as KEY=VALUE, such as relax.fmax=0.05.")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except (tomllib.TOMLDecodeError, RecursionError):
            value = text
        for part in reversed(key.split(".")):
            value = {part: value}
        values = merged(values, _within_limits(value, "--set"))
    return values


def differences(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> list[str]:
    """One phrase, such as "relax.fmax was 0.03 and is now 0.05", for each value that differs."""
    found = []
    for key in sorted(old.keys() | new.keys()):
        before, after = old.get(key), new.get(key)
        if isinstance(before, Mapping) and isinstance(after, Mapping):
            found += differences(before, after, f"{prefix}{key}.")
        elif before != after:
            was, now = ("unset" if value is None else repr(value) for value in (before, after))
            found.append(f"{prefix}{key} was {was} and is now {now}")
    return found
