"""Loads settings from a profile or a YAML file, with EARWITNESS_* variables on top."""

import difflib
import os
from collections.abc import Iterator
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import structlog
import yaml
from pydantic import SecretStr, ValidationError

from earwitness_core.errors import SettingsError, describe_invalid
from earwitness_core.places import with_home
from earwitness_core.settings import Section, Settings
from earwitness_core.yaml_faults import describe_syntax, misreading

PROFILES = Path(__file__).parents[1] / "configs"
_PREFIX = "EARWITNESS_"
_CONFIG_VARIABLE = f"{_PREFIX}CONFIG"
_MAX_FILE_BYTES, _MAX_DEPTH, _MAX_VALUES = 256 * 1024, 6, 20_000

_KeyPath = tuple[str, ...]
_Origins = dict[_KeyPath, str]
_Shape = Literal["section", "list", "mapping", "secret", "value"]


def load_settings(name_or_file: str | Path | None = None) -> Settings:
    chosen = name_or_file or os.environ.get(_CONFIG_VARIABLE)
    values: dict[str, Any] = {}
    origins: _Origins = {}
    if chosen:
        values = _read_file(_locate(chosen), origins)
    if profile := values.pop("extends", None):
        if str(profile).lower() not in _profiles():
            raise SettingsError(f"{origins['extends',]}: extends takes a profile ({', '.join(_profiles())})")
        values = _merged(_read_file(_locate(profile), {}), values)
    _apply_environment(values, origins)
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        key = tuple(map(str, error.errors()[0]["loc"]))
        origin = next((origins[key[:size]] for size in range(len(key), 0, -1) if key[:size] in origins), "settings")
        unknown = error.errors()[0]["type"] == "extra_forbidden"
        # Not chained: pydantic's own message quotes the values, secrets included.
        raise SettingsError(f"{origin}: {describe_invalid(error)}{_suggestion(key) if unknown else ''}") from None


def _profiles() -> dict[str, Path]:
    return {path.stem: path for path in sorted(PROFILES.glob("*.yaml"))}


def _locate(name_or_file: str | Path) -> Path:
    path = _profiles().get(str(name_or_file).lower(), Path(with_home(name_or_file)))
    if not path.exists():
        raise SettingsError(f"{name_or_file} is neither a file nor a profile ({', '.join(_profiles())})")
    return path


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    both = {name for name in base if isinstance(base[name], dict) and isinstance(changes.get(name), dict)}
    return base | changes | {name: _merged(base[name], changes[name]) for name in both}


def _read_file(path: Path, origins: _Origins) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            text = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise SettingsError(f"{path}: it cannot be opened: {error.strerror}") from error
    if len(text) > _MAX_FILE_BYTES:
        raise SettingsError(f"{path}: a settings file is at most {_MAX_FILE_BYTES // 1024} KiB")
    values = _parse(text, str(path), (), origins) or {}
    if not isinstance(values, dict):
        raise SettingsError(f"{path}, line 1: expected sections such as 'track:'")
    return values


def _parse(text: bytes | str, source: str, root_key: _KeyPath, origins: _Origins) -> Any:
    """Notes in `origins` where each key stands."""
    seen, converted = set[_KeyPath](), count()

    def place(node: yaml.Node) -> str:
        return f"{source}, line {node.start_mark.line + 1}"

    def convert(node: yaml.Node, key: _KeyPath, line: str) -> Any:
        if len(key) > _MAX_DEPTH or next(converted) > _MAX_VALUES:
            raise SettingsError(f"{place(node)}: this is nested deeper, or is larger, than any setting")
        if key in seen:
            raise SettingsError(f"{line}: {key[-1]} is set twice")
        seen.add(key)
        origins[key] = line
        if isinstance(node, yaml.SequenceNode):
            return [convert(item, (*key, str(index)), place(item)) for index, item in enumerate(node.value)]
        if not isinstance(node, yaml.MappingNode):
            # A number stays as it is written where it may be text: +4420 is not 4420, and 010 is not 8.
            is_number = node.tag.removeprefix("tag:yaml.org,2002:") in ("int", "float", "timestamp")
            is_text = _shape(key[:-1]) == "mapping" and not node.tag.startswith("!")
            return node.value if is_number or is_text else loader.construct_object(node)
        mapping = {}
        for key_node, value_node in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                raise SettingsError(f"{place(key_node)}: expected the name of a setting")
            name = key_node.value if _shape(key) == "mapping" else key_node.value.lower()
            if cause := misreading(key_node, value_node, is_secret=_shape((*key, name)) == "secret"):
                raise SettingsError(f"{place(key_node)}: {cause}")
            value = convert(value_node, (*key, name), place(key_node))
            # An empty value, such as a section with every line commented out, keeps the default.
            if value is not None or not _shape((*key, name)):
                mapping[name] = _as_list(value) if _shape((*key, name)) == "list" else value
        return mapping

    try:
        loader = yaml.SafeLoader(text)
        root = loader.get_single_node()
        return convert(root, root_key, place(root)) if root else None
    except yaml.MarkedYAMLError as error:
        raise SettingsError(f"{source}, {describe_syntax(error)}") from None
    except yaml.reader.ReaderError:
        raise SettingsError(f"{source}: it is not UTF-8 text") from None
    except (RecursionError, ValueError, KeyError):
        raise SettingsError(f"{source}: it is not valid YAML") from None


def _as_list(value: Any) -> Any:
    """A list may be written as its only item, or as plain values with commas."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return [value] if isinstance(value, dict) else value


def _apply_environment(values: dict[str, Any], origins: _Origins) -> None:
    known = {
        _PREFIX + "_".join(key).upper(): key
        for key, shape in _shapes().items()
        if shape != "section" and all(_shapes()[key[:size]] == "section" for size in range(1, len(key)))
    }
    for variable, text in os.environ.items():
        if not variable.startswith(_PREFIX) or variable == _CONFIG_VARIABLE or not text:
            continue
        key = known.get(variable.replace("__", "_"))
        if key is None:
            # Not an error: Kubernetes sets variables with this prefix for a service named earwitness.
            structlog.get_logger().warning("this variable names no setting", variable=variable)
            continue
        section = values
        for name in key[:-1]:
            section = section.setdefault(name, {})
            if not isinstance(section, dict):
                return
        section[key[-1]] = _from_variable(variable, text, key)
        for replaced in [other for other in origins if other[: len(key)] == key]:
            del origins[replaced]
        origins[key] = variable


def _from_variable(variable: str, text: str, key: _KeyPath) -> Any:
    """A list or a mapping is written as JSON or one-line YAML, or, for plain values, with commas."""
    is_structured = _shape(key) in ("list", "mapping") and text.lstrip().startswith(("[", "{"))
    value = _parse(text, variable, key, {}) if is_structured else text
    return _as_list(value) if _shape(key) == "list" else value


@cache
def _shapes() -> dict[_KeyPath, _Shape]:
    return dict(_walk(Settings))


def _walk(section: type[Section]) -> Iterator[tuple[_KeyPath, _Shape]]:
    for name, field in section.model_fields.items():
        options = (field.annotation, *get_args(field.annotation))
        nested = next((kind for kind in options if isinstance(kind, type) and issubclass(kind, Section)), None)
        collections: dict[object, _Shape] = {list: "list", dict: "mapping"}
        single: _Shape = "secret" if SecretStr.__name__ in repr(field.annotation) else "value"
        yield (name,), collections.get(get_origin(field.annotation), "section" if nested else single)
        yield from (((name, *key), shape) for key, shape in (_walk(nested) if nested else ()))


def _shape(key: _KeyPath) -> _Shape | None:
    """None for a key that is not a setting. The items of a list are looked up without their position."""
    if key and key[-1].isdecimal():
        return None
    return _shapes().get(tuple(name for name in key if not name.isdecimal()))


def _suggestion(key: _KeyPath) -> str:
    written = ".".join(name for name in key if not name.isdecimal())
    close = difflib.get_close_matches(written, [".".join(known) for known in _shapes()], 1)
    return f"; did you mean {close[0]}?" if close else ""
