"""Frozen dataclasses from nested dicts, with errors that name the key."""

import copy
import dataclasses
import types
import typing
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from acr_optax.pinn._core import checks

Section = TypeVar("Section")
_IN_WORDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}


def merged(base: Mapping[Any, Any], changes: Mapping[Any, Any]) -> dict[str, Any]:
    """`base` with `changes` laid over it. A key such as `model.width` reaches into a section."""
    result = copy.deepcopy(dict(base))
    for path, value in changes.items():
        key, _, rest = str(path).strip().partition(".")
        key = next((known for known in result if known.lower() == key.lower()), key)
        value = {rest: value} if rest else value
        if isinstance(value, Mapping):
            value = merged(result[key] if isinstance(result.get(key), dict) else {}, value)
        result[key] = value
    return result


def nested(values: Mapping[Any, Any]) -> dict[str, Any]:
    """One file's values with dotted keys moved into their sections, where none may repeat."""
    paths: dict[str, Any] = {}
    for path, value in flattened(values):
        if path.lower() in map(str.lower, paths):
            raise ValueError(f"{path!r} is given twice")
        paths[path] = value
    return merged({}, paths)


def flattened(values: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping) and value:
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def build(section: type[Section], values: Any, prefix: str = "") -> Section:
    if not isinstance(values, Mapping):
        raise ValueError(f"{prefix.rstrip('.')} must hold keys such as {_keys(section, prefix)[0]}")
    hints = typing.get_type_hints(section, include_extras=True)
    arguments = {}
    for key, value in values.items():
        if (name := str(key).lower()) not in hints:
            checks.one_of("key", prefix + str(key), _keys(section, prefix))
        arguments[name] = _convert(hints[name], value, prefix + name)
    for field in dataclasses.fields(typing.cast(Any, section)):
        required = field.default is field.default_factory is dataclasses.MISSING
        if required and field.name not in arguments:
            raise ValueError(f"the key {prefix + field.name!r} is missing")
    return section(**arguments)


def _keys(section: Any, prefix: str) -> list[str]:
    keys = []
    for name, hint in typing.get_type_hints(section).items():
        keys.append(prefix + name)
        for inner in filter(dataclasses.is_dataclass, _alternatives(hint)):
            keys += _keys(inner, f"{prefix}{name}.")
    return keys


def _alternatives(hint: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(hint) in (types.UnionType, typing.Union)
    return typing.get_args(hint) if is_union else (hint,)


def _convert(hint: Any, value: Any, key: str) -> Any:
    kinds = _alternatives(hint)
    if types.NoneType in kinds and (value is None or str(value).lower() == "none"):
        return None
    kind = kinds[0]
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return build(kind, {} if value is None else value, f"{key}.")
    if typing.get_origin(kind) is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(_convert(typing.get_args(kind)[0], item, key) for item in items)
    if typing.get_origin(kind) is dict and isinstance(value, dict | None):
        return value or {}
    if kind == checks.Choice:
        return "none" if value is None else _convert(str, value, key).lower()
    if kind is int and isinstance(value, float) and value.is_integer():
        return int(value)  # steps: 1e5
    if kind is float and type(value) is int:
        return float(value)
    if type(value) is not kind:
        raise ValueError(f"{key} must be {_IN_WORDS.get(kind, 'a mapping')}, got {value!r}")
    return value
