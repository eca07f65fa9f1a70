"""YAML as people type it: `1e-3` and `0042` are decimal numbers, and no key may repeat."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

MAX_BYTES = 100_000  # a larger file is no config
MAX_VALUES = 10_000  # aliases can expand a small file without bound

_INT = "tag:yaml.org,2002:int"
_FLOAT = "tag:yaml.org,2002:float"
_DATE = "tag:yaml.org,2002:timestamp"


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if (name := str(key.value).lower()) in seen:
                raise yaml.MarkedYAMLError(None, None, f"{name!r} is given twice", key.start_mark)
            seen.add(name)
        return super().construct_mapping(node, deep)

    def construct_number(self, node: Any) -> int | float | str:
        """YAML 1.1 reads `0042` in base 8, and `1:30` in base 60."""
        if ":" in node.value:
            return node.value
        if re.fullmatch(r"[-+]?[\d_]+", node.value):
            return int(node.value.replace("_", ""))
        return yaml.SafeLoader.yaml_constructors[node.tag](self, node)


_Loader.add_implicit_resolver(
    _FLOAT, re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"), "-+.0123456789"
)
_Loader.add_constructor(_INT, _Loader.construct_number)
_Loader.add_constructor(_FLOAT, _Loader.construct_number)
_Loader.add_constructor(_DATE, _Loader.construct_yaml_str)  # it may be a folder's name


def read(path: Path) -> dict[Any, Any]:
    source = repr(str(path))
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{source} is larger than the limit of {MAX_BYTES:,} bytes")
    content = parse(path.read_bytes(), source)
    if not isinstance(content, dict):
        raise ValueError(f"{source} must hold lines of `key: value`")
    return content


def parse(text: str | bytes, source: str) -> Any:
    try:
        # Aliases can stand for billions of values, so count them before building any.
        for count, _ in enumerate(_nodes(yaml.compose(text, _Loader))):
            if count > MAX_VALUES:
                raise ValueError(
                    f"{source} expands to more than the limit of {MAX_VALUES:,} values"
                )
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ValueError(f"{source}{line}: {error.problem}") from error
    except yaml.YAMLError as error:
        raise ValueError(f"{source} is not text; save it as UTF-8") from error
    except RecursionError as error:
        raise ValueError(f"{source} is nested too deeply") from error


def _nodes(node: yaml.Node | None) -> Iterator[object]:
    yield node
    if isinstance(node, yaml.CollectionNode):
        for item in node.value:
            for child in item if isinstance(item, tuple) else (item,):
                yield from _nodes(child)
