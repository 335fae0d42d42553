"""Reading and writing of JSON settings files, with errors that name the file, the location and the fix.

Keys and enumerated values are case-insensitive and ignore `_` and `-`. A key that starts with `_` or `$` is a
comment. Any other unknown key is an error.
"""

import functools
import json
import os
import time
import types
import typing
from collections.abc import Callable, Iterable
from decimal import Decimal
from pathlib import Path
from typing import Any
lazy import difflib

import attrs
lazy import cattrs

from agentobs._util import paths
from agentobs._util.files import get_file_version, write_atomic
from agentobs.errors import ConfigError

StructureHook = Callable[[Any, Any], Any]

MAX_FILE_BYTES = 16 * 2**20

_MISSING_FILE_TTL_SECONDS = 0.1


def read_json(path: Path, *, parse_float: Callable[[str], object] = Decimal) -> Any:
    """Parse the JSON file at `path`. Return `None` if the file is missing or blank."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except FileNotFoundError, NotADirectoryError:
        return None
    except OSError as error:
        raise ConfigError(f"cannot be read ({error.strerror})", file=path, fix="Check its permissions.") from None
    if len(data) > MAX_FILE_BYTES:
        raise ConfigError(f"is larger than {MAX_FILE_BYTES >> 20} MiB", file=path)
    try:
        return json.loads(data, parse_float=parse_float, object_pairs_hook=_build_unique_object)
    except json.JSONDecodeError as error:
        if not error.doc.strip():
            return None
        location = f"line {error.lineno} column {error.colno}"
        raise ConfigError(
            f"not valid JSON ({error.msg})", file=path, place=location, fix=_suggest_syntax_fix(error)
        ) from None
    except ConfigError as error:
        raise ConfigError(error.problem, file=path, fix=error.fix) from None
    except UnicodeDecodeError as error:
        raise ConfigError("not UTF-8 text", file=path, place=f"byte {error.start}", fix="Save it as UTF-8.") from None
    except RecursionError, ValueError:
        raise ConfigError("is nested too deeply, or holds a number too long to read", file=path) from None


def read_nonempty_json(path: Path) -> Any:
    """Parse the JSON file at `path`. Return `None` only if the file is missing.

    Raises:
        ConfigError: The file is invalid, blank, `null` or a broken symbolic link. A file is blank while another
            process rewrites it, so reading it as "no settings" would drop the user's settings.
    """
    file_existed = os.path.lexists(path)
    if (value := read_json(path)) is None and file_existed and os.path.lexists(path):
        error_message = "is empty" if path.exists() else "is a broken symbolic link"
        raise ConfigError(error_message, file=path, fix="Restore it, or delete it to use the defaults.")
    return value


def write_json(path: Path, value: object) -> None:
    write_atomic(path, json.dumps(value, indent=2, ensure_ascii=False, default=float) + "\n")


def structure_value[T](value: object, target_type: type[T], *, file: Path | None = None, location: str = "") -> T:
    """Convert the JSON `value` to `target_type`, raising `ConfigError` with `file` and `location` if it is invalid."""
    try:
        return get_converter().structure(value, target_type)
    except Exception as error:
        raise _to_config_error(error, file, location) from None


def suggest_choice(invalid_value: str, choices: Iterable[str]) -> str:
    """Return a hint for `invalid_value`: the closest of `choices`, or all of them if none is close."""
    choices_by_key = {normalize_key(choice): choice for choice in choices}
    if close_matches := difflib.get_close_matches(normalize_key(invalid_value), choices_by_key, n=1):
        return f'Did you mean "{choices_by_key[close_matches[0]]}"?'
    return f"Use one of: {', '.join(choices_by_key.values())}."


def normalize_key(name: str) -> str:
    """Return `name` in lowercase without underscores, hyphens and spaces."""
    return name.strip().casefold().replace("_", "").replace("-", "").replace(" ", "")


class WatchedFile[T]:
    """A cached result of `load` for the file at `locate()`, refreshed when the file or the environment changes."""

    def __init__(self, locate: Callable[[], Path], load: Callable[[Path], T]) -> None:
        self._locate = functools.lru_cache(maxsize=1)(lambda environment_version: os.fspath(locate()))
        self._load = functools.lru_cache(maxsize=1)(lambda path, version: load(Path(path)))
        self._missing_until = "", 0.0  # A missing path, and the monotonic time at which that result expires.

    def get_value(self) -> T:
        path = self._locate(paths.get_environment_version())
        return self._load(path, self._get_file_version(path))

    def _get_file_version(self, path: str) -> object:
        # `access` is faster than a failing `stat`, but reports an inaccessible file as missing.
        missing_path, expires_at = self._missing_until
        if path == missing_path and time.monotonic() < expires_at and not os.access(path, os.F_OK):
            return None
        try:
            version = get_file_version(path)
        except OSError as error:  # `load` raises the same error with a full message.
            return error.errno
        self._missing_until = path, 0.0 if version else time.monotonic() + _MISSING_FILE_TTL_SECONDS
        return version


@functools.cache
def get_converter() -> cattrs.Converter:
    """Return a cattrs converter that never coerces: `"false"` is not a boolean and `5` is not a string."""
    converter = cattrs.Converter()
    for target_type, description in ((str, "text in quotes"), (bool, "true or false"), (int, "a whole number")):
        converter.register_structure_hook(target_type, functools.partial(_structure_exact_type, description))
    converter.register_structure_hook(Decimal, _structure_decimal)
    converter.register_structure_hook_func(
        lambda target_type: getattr(target_type, "__origin__", None) is typing.Literal, _structure_literal
    )
    converter.register_structure_hook_factory(attrs.has, _build_object_hook)
    converter.register_structure_hook_func(_is_sequence_type, _structure_sequence)
    return converter


def _build_unique_object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    value: dict[str, object] = {}
    for key, item in pairs:
        if key in value:
            raise ConfigError(f'the key "{key}" appears twice in one object', fix="Keep one of them.")
        value[key] = item
    return value


def _suggest_syntax_fix(error: json.JSONDecodeError) -> str:
    preceding_text, following_text = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if following_text.startswith(("//", "/*", "#")):
        return "JSON has no comments: remove it."
    if (preceding_text.endswith(",") and following_text.startswith(("]", "}"))) or "trailing comma" in error.msg:
        return "Remove the comma before the closing bracket."
    if following_text.startswith(("'", "“", "‘")):
        return 'Use straight double quotes (").'
    if "escape" in error.msg:
        return "Write each backslash twice, or use / in paths."
    return "Look for a missing comma, quote or bracket just before that position."


def _build_type_error(description: str, value: object) -> ConfigError:
    return ConfigError(f"expected {description}, found {json.dumps(value, default=float)[:60]}")


def _structure_exact_type(description: str, value: object, target_type: type) -> object:
    if type(value) is not target_type:
        raise _build_type_error(description, value)
    if isinstance(value, str) and value.encode(errors="replace").decode() != value:
        raise _build_type_error("whole characters", value)
    return value


def _structure_decimal(value: object, _: type) -> Decimal:
    try:
        if not isinstance(value, bool) and (number := Decimal(str(value))).is_finite():
            return number
    except ArithmeticError:
        pass
    raise _build_type_error("a number such as 2.5", value)


def _structure_literal(value: object, target_type: object) -> object:
    choices = {normalize_key(choice): choice for choice in typing.get_args(target_type)}
    if not isinstance(value, str):
        raise _build_type_error(f"one of {', '.join(choices.values())}", value)
    if normalize_key(value) not in choices:
        raise ConfigError(f'"{value}" is not a valid choice', fix=suggest_choice(value, choices.values()))
    return choices[normalize_key(value)]


def _is_sequence_type(target_type: object) -> bool:
    return isinstance(target_type, types.GenericAlias) and (
        target_type.__origin__ is list or target_type.__args__[-1] is ...
    )


def _structure_sequence(value: object, target_type: types.GenericAlias) -> object:
    if not isinstance(value, list | tuple):  # cattrs would split a string into characters.
        raise _build_type_error("a list in [ ]", value)
    items = [structure_value(item, target_type.__args__[0], location=f"[{index}]") for index, item in enumerate(value)]
    return items if target_type.__origin__ is list else tuple(items)


def _build_object_hook(target_type: type) -> StructureHook:
    fields = {
        normalize_key(field.alias): field for field in attrs.fields(attrs.resolve_types(target_type)) if field.init
    }

    def structure_object(value: object, _: type) -> object:
        if not isinstance(value, dict):
            raise _build_type_error("an object in { }", value)
        arguments: dict[str, object] = {}
        for key, item in value.items():
            if key.startswith(("_", "$")):
                continue
            if (field := fields.get(normalize_key(key))) is None:
                field_names = (field.alias.rstrip("_") for field in fields.values())
                raise ConfigError(f'unknown key "{key}"', fix=suggest_choice(key, field_names))
            if field.alias in arguments:
                raise ConfigError(f'the key "{key}" appears twice in one object', fix="Keep one of them.")
            arguments[field.alias] = structure_value(item, field.type, location=key)
        for field in fields.values():
            if field.default is attrs.NOTHING and field.alias not in arguments:
                raise ConfigError(f'the key "{field.alias.rstrip("_")}" is missing', fix="Add it.")
        return target_type(**arguments)

    return structure_object


def _to_config_error(error: BaseException, file: Path | None, location: str) -> ConfigError:
    while isinstance(error, BaseExceptionGroup):  # The cattrs mapping hook adds the key as a note.
        error = error.exceptions[0]
        location += "".join(f'["{note.index}"]' for note in getattr(error, "__notes__", ()) if hasattr(note, "index"))
    if not isinstance(error, ConfigError):
        problem = str(error).rstrip(".") if isinstance(error, ValueError) else "this value has the wrong type"
        return ConfigError(problem, file=file, place=location)
    separator = "." if location and error.place and not error.place.startswith("[") else ""
    return ConfigError(error.problem, file=file, place=location + separator + error.place, fix=error.fix)
