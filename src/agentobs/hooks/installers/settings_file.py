"""Editing of another program's settings file that changes only the agentobs entries."""

import codecs
import io
import json
import os
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
lazy import tomllib

lazy import tomlkit
lazy from ruamel.yaml import YAML
lazy from ruamel.yaml.error import YAMLError
lazy from tomlkit.exceptions import TOMLKitError

from agentobs._util.config import MAX_FILE_BYTES, read_json
from agentobs._util.files import write_atomic
from agentobs.errors import ConfigError
from agentobs.hooks.installers import jsonc

type Settings = dict[str, Any]
type SettingsEdit = Callable[[Settings], None]


def read_settings(file: Path, *, allow_comments: bool = False) -> Settings:
    """Parse the JSON, YAML or TOML settings in `file`. Set `allow_comments` if its program accepts JSON comments."""
    if file.suffix == ".toml":
        return _load_toml(file)
    try:
        value = _load_yaml(file)[1] if file.suffix == ".yaml" else read_json(file, parse_float=float)
    except ConfigError:
        if not (allow_comments and (text := _read_if_commented(file))):
            raise
        value = _parse_jsonc(file, text)
    if not isinstance(value, dict | None):
        raise ConfigError(f"expected an object of settings, got {type(value).__name__}", file=file)
    return {} if value is None else value


def render_edited_settings(file: Path, edit: SettingsEdit, *, allow_comments: bool = False) -> bytes | None:
    """Return the content of `file` after `edit`, or `None` if nothing changes.

    The file's indentation and line endings are preserved.
    """
    settings = read_settings(file, allow_comments=allow_comments)
    original_json = json.dumps(settings, default=str, skipkeys=True)
    edit(settings)
    if json.dumps(settings, default=str, skipkeys=True) == original_json:
        return None
    original_bytes = file.read_bytes() if file.exists() else b""
    indent = match[0].decode() if (match := re.search(rb'^[ \t]+(?=")', original_bytes, re.MULTILINE)) else "  "
    if file.suffix == ".yaml":
        text = _dump_yaml(file, settings, original_bytes.decode("utf-8-sig"))
    elif file.suffix == ".toml":
        text = _dump_toml(file, settings, original_bytes.decode("utf-8-sig"))
    elif allow_comments and (text := _read_if_commented(file)):
        text = jsonc.rewrite_jsonc(text if jsonc.blank_comments(text).strip() else f"{text}\n{{}}\n", settings, indent)
    else:
        text = json.dumps(settings, indent=indent, ensure_ascii=False) + "\n"
    text = text.replace("\n", "\r\n") if b"\r\n" in original_bytes else text
    return codecs.BOM_UTF8 * original_bytes.startswith(codecs.BOM_UTF8) + text.encode(errors="backslashreplace")


def save_with_backup(file: Path, content: bytes) -> Path | None:
    """Atomically replace `file` with `content` and return the backup's path, or `None` if `file` is new."""
    backup_path = None
    if file.exists():
        if not os.access(file, os.W_OK):  # an atomic rename would succeed, but would bypass the file's permissions
            raise ConfigError("is read-only", file=file, fix="Make it writable.")
        timestamp = time.strftime("%Y%m%d-%H%M%S")
        backup_names = (
            f"{file.name}.agentobs-bak-{timestamp}{f'-{sequence_number}' if sequence_number else ''}"
            for sequence_number in range(10**6)
        )
        backup_path = next(path for path in map(file.with_name, backup_names) if not path.exists())
        write_atomic(backup_path, file.read_bytes())
    write_atomic(file, content)
    return backup_path


def _read_if_commented(file: Path) -> str:
    """Return the text of `file` if it contains comments, or an empty string otherwise."""
    try:
        text = file.read_text("utf-8-sig") if file.stat().st_size <= MAX_FILE_BYTES else ""
    except OSError, UnicodeDecodeError:
        return ""
    return text if jsonc.find_comments(text) else ""


def _parse_jsonc(file: Path, text: str) -> object:
    try:
        return json.loads(plain_json) if (plain_json := jsonc.blank_comments(text)).strip() else None
    except (ValueError, RecursionError) as error:
        location = f"line {error.lineno} column {error.colno}" if isinstance(error, json.JSONDecodeError) else ""
        fix = "Look for an extra comma, or a missing comma, quote or bracket, just before that location."
        raise ConfigError("not valid JSON, even with comments removed", file=file, place=location, fix=fix) from None


def _load_toml(file: Path) -> Settings:
    """Return the document in `file`, which retains its comments and formatting when it is edited."""
    try:
        text = file.read_text("utf-8-sig") if file.exists() else ""
        # Without a final newline, tomlkit joins the last line to whatever follows it after an edit.
        return tomlkit.parse(text.removesuffix("\n") + "\n" if text else "")
    except (TOMLKitError, UnicodeDecodeError) as error:  # the error's text could quote an API key
        line_number = getattr(error, "line", None)
        raise ConfigError("not valid TOML", file=file, place=f"line {line_number}" if line_number else "") from None


def _dump_toml(file: Path, settings: Settings, original_text: str) -> str:
    text = _append_dropped_comments(tomlkit.dumps(settings), original_text)
    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        raise ConfigError("would not be valid TOML after the edit, so it was not changed", file=file) from None
    return text


def _load_yaml(file: Path) -> tuple[Any, Any]:
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 2**20
    try:
        return yaml, yaml.load(file.read_text("utf-8-sig")) if file.exists() else None
    except (YAMLError, UnicodeDecodeError, RecursionError) as error:
        error_position = getattr(error, "problem_mark", None)
        problem = f"not valid YAML ({getattr(error, 'problem', None) or type(error).__name__})"
        raise ConfigError(
            problem, file=file, place=f"line {error_position.line + 1}" if error_position else ""
        ) from None


def _dump_yaml(file: Path, settings: Settings, original_text: str) -> str:
    yaml, stream = _load_yaml(file)[0], io.StringIO()
    mapping_match = re.search(r"^[^\s#-].*:\s*\n( +)[^\s#-]", original_text, re.MULTILINE)
    sequence_match = re.search(r"^( *)[^\s#-].*:\s*\n\1( *)- ", original_text, re.MULTILINE)
    dash_offset = len(sequence_match[2]) if sequence_match else 2
    yaml.indent(mapping=len(mapping_match[1]) if mapping_match else 2, sequence=dash_offset + 2, offset=dash_offset)
    yaml.dump(settings, stream)
    return _append_dropped_comments(stream.getvalue(), original_text)


def _append_dropped_comments(text: str, original_text: str) -> str:
    """Return `text` followed by the comment lines of `original_text` that it lacks.

    ruamel.yaml and tomlkit attach a comment to the preceding entry, so removing a managed entry can drop it.
    """
    output_lines = {line.strip() for line in text.splitlines()}
    dropped_comments = [
        line
        for line in original_text.splitlines()
        if line.lstrip().startswith("#") and line.strip() not in output_lines
    ]
    return text + "".join(f"{line}\n" for line in dropped_comments)
