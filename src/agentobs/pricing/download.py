"""Download of updated prices.

This is the only network access in the pricing package, and it happens only on request.
"""

import os
import time
from datetime import UTC, datetime
from pathlib import Path
lazy from http.client import HTTPException
lazy from urllib.error import HTTPError
lazy from urllib.request import Request, urlopen

import attrs

from agentobs._util import paths
from agentobs._util.files import write_atomic
from agentobs.errors import ConfigError
from agentobs.pricing.catalog import encode_catalog
lazy from agentobs.pricing.convert import convert_prices

DEFAULT_URL = "https://genai-prices.pydantic.dev/v1/prices"
MAX_BYTES = 32 * 2**20
TIMEOUT_SECONDS = 60
_PRICES_UNCHANGED_HINT = "The prices in use are unchanged."


@attrs.frozen
class Updated:
    """The result of `update`: the `path` written, and the numbers of `providers` and `models` in it."""

    path: Path
    providers: int
    models: int


def get_download_path() -> Path:
    return paths.get_data_directory() / "downloaded-prices.json"


def format_current_time() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def update(source: str | os.PathLike[str] = DEFAULT_URL) -> Updated:
    """Store the genai-prices data from `source`, a URL or a file path, in the data directory.

    pricing.json is not modified.

    Raises:
        ConfigError: The data cannot be read or is invalid. Nothing is written.
    """
    source = os.fspath(source)
    data = _read_source(source)
    try:
        provider_entries = convert_prices(data)
    except ValueError as error:
        raise ConfigError(f"invalid genai-prices data ({error})", file=source, fix=_PRICES_UNCHANGED_HINT) from None
    write_atomic(get_download_path(), encode_catalog(provider_entries, format_current_time()))
    return Updated(
        get_download_path(),
        len(provider_entries),
        sum(len(provider_entry.models) for provider_entry in provider_entries.values()),
    )


def _read_source(source: str) -> bytes:
    data = bytearray()
    deadline_seconds = time.monotonic() + TIMEOUT_SECONDS
    try:
        with (
            urlopen(Request(source, headers={"User-Agent": paths.APP_NAME}), timeout=TIMEOUT_SECONDS)
            if source.lower().startswith(("http://", "https://", "file://"))
            else Path(source).expanduser().open("rb")
        ) as stream:
            while chunk := stream.read1(2**16):
                data += chunk
                if len(data) > MAX_BYTES:
                    raise ValueError(f"larger than {MAX_BYTES >> 20} MiB")
                if time.monotonic() > deadline_seconds:
                    raise TimeoutError("timed out")
    except (OSError, HTTPException, ValueError) as error:
        error_reason = getattr(error, "strerror", None) or getattr(error, "reason", error)
        if isinstance(error, HTTPError):
            error_reason = f"HTTP {error.code} {error.reason}"
            error.close()
        raise ConfigError(f"cannot be read ({error_reason})", file=source, fix=_PRICES_UNCHANGED_HINT) from None
    return bytes(data)
