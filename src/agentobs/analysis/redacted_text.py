"""Redaction and pagination of event bodies. All body text that leaves this package passes through this module."""

import re
from collections.abc import Iterator, Sequence

from agentobs._util.tool_kinds import COMMAND_FIELDS, PATH_FIELDS
from agentobs.analysis.model import Page, Text
from agentobs.errors import ConfigError
from agentobs.events import Body
from agentobs.redaction import PREFIX, get_user_redactor, summarise
from agentobs.redaction.exposure import Exposure, classify_call, is_file_writer
from agentobs.redaction.results import mask_result

CHARS_PER_TOKEN = 4
PREVIEW_CHARS = 240
DEFAULT_TEXT_CHARS = 200_000

_PREVIEW_FIELDS = (*COMMAND_FIELDS, "pattern", *PATH_FIELDS, "url", "query", "description")
_ANSI_COLOR_PATTERN = re.compile(r"\x1b\[[0-9;]{0,40}[mK]")
_DECODE_ERRORS = (ValueError, TypeError, LookupError, AttributeError, RecursionError)


def decode_body(body: Body, min_chars: int | None = None) -> object:
    """Return the unredacted value of `body`, or a placeholder if its deferred decoding fails."""
    try:
        return body.value(min_chars)
    except _DECODE_ERRORS:
        return "[unreadable]"


def count_body_chars(body: Body) -> int:
    try:
        return body.sample(PREFIX)[1]
    except _DECODE_ERRORS:
        return 0


def classify_body(tool: str, tool_input: Body) -> Exposure:
    """Return the exposure of the result of calling `tool` with `tool_input`."""
    return classify_call(tool, summarise(decode_body(tool_input, PREFIX)))


def render_input(tool: str, tool_input: Body) -> str:
    """Return the full redacted text of `tool_input`, which is a file's content if `tool` writes one."""
    return render_body(tool_input, classify_body(tool, tool_input) if is_file_writer(tool) else Exposure.NONE)


def render_preview(body: Body, exposure: Exposure = Exposure.NONE) -> str:
    """Return the redacted start of `body`; for tool arguments, the command, pattern or path if present."""
    value = decode_body(body, PREFIX)
    if isinstance(value, dict):
        value = next(
            (value[name] for name in _PREVIEW_FIELDS if value.get(name) and isinstance(value[name], str)), value
        )
    preview = "" if value is None else _ANSI_COLOR_PATTERN.sub("", get_user_redactor().summarise(value, PREVIEW_CHARS))
    return mask_result(preview, exposure)[:PREVIEW_CHARS]


def render_body(body: Body, exposure: Exposure = Exposure.NONE) -> str:
    """Return the full redacted text of `body`, with tool arguments as `name: value` lines."""
    value = decode_body(body)
    if value is None or isinstance(value, str):
        return sanitize_text(value or "", exposure)
    text = "\n".join(_flatten_to_lines(get_user_redactor().redact(value), "", exposure))
    return sanitize_text(text) if "\0" in text or "\x1b" in text else _replace_surrogates(text)


def sanitize_text(text: str, exposure: Exposure = Exposure.NONE) -> str:
    """Return `text` redacted for the `exposure` of its call, without NUL characters, surrogates or ANSI color codes."""
    # Remove NUL before redacting, so that secrets in UTF-16 text that was decoded as UTF-8 are detected.
    text = get_user_redactor().redact(_replace_surrogates(text).replace("\0", ""))
    return mask_result(_ANSI_COLOR_PATTERN.sub("", text) if "\x1b" in text else text, exposure)


def _replace_surrogates(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        return text.encode(errors="replace").decode()
    return text


def _flatten_to_lines(value: object, key_path: str, exposure: Exposure) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flatten_to_lines(item, f"{key_path}.{key}" if key_path else str(key), exposure)
    elif isinstance(value, list | tuple) and any(isinstance(item, dict | list | tuple) for item in value):
        for index, item in enumerate(value):
            yield from _flatten_to_lines(item, f"{key_path}[{index}]", exposure)
    else:
        text = " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        text = text if key_path in PATH_FIELDS else mask_result(text, exposure)
        yield f"{key_path}: {text}" if key_path else text


def slice_text(text: str, offset: int = 0, max_chars: int | None = DEFAULT_TEXT_CHARS) -> Text:
    end_offset, next_offset = _compute_page_bounds(len(text), offset, max_chars)
    return Text(text[offset:end_offset], offset, len(text), next_offset)


def paginate_items[T](items: Sequence[T], offset: int, page_size: int | None) -> Page[T]:
    end_offset, next_offset = _compute_page_bounds(len(items), offset, page_size)
    return Page(tuple(items[offset:end_offset]), offset, len(items), next_offset)


def _compute_page_bounds(item_count: int, offset: int, page_size: int | None) -> tuple[int, int | None]:
    if offset < 0 or (page_size is not None and page_size < 1):
        raise ConfigError(
            f"offset must be at least 0 and limit at least 1, got offset={offset!r} and limit={page_size!r}"
        )
    end_offset = item_count if page_size is None else offset + page_size
    return end_offset, end_offset if end_offset < item_count else None
