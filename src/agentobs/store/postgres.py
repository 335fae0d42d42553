"""Connections to PostgreSQL that time out when the server stalls and that work with any server encoding.

They keep no session state, so they also work through a pooler in transaction mode.
"""

import codecs
import re
from typing import Any

import psycopg
from psycopg.abc import PQGen
from psycopg.types.string import StrDumperUnknown, TextLoader

from agentobs.store.sql import SERVER_TIME_SQL

_ESCAPE_PATTERN = re.compile(r"~u\{([0-9a-f]{1,5}|10[0-9a-f]{4})\}")
_CONNECTION_DEFAULTS = {
    "connect_timeout": "5",
    "application_name": "agentobs",
    "keepalives_idle": "30",
}


class ServerStall(psycopg.OperationalError):
    """The server did not reply in time."""


class Connection(psycopg.Connection[Any]):
    """A connection that is closed if a statement takes longer than `reply_timeout_seconds`."""

    reply_timeout_seconds = 5.0

    def wait[T](self, gen: PQGen[T], interval: float = 0.1, timeout: float | None = None) -> T:
        """Run the operation `gen`, and raise `ServerStall` if it times out."""
        try:
            return super().wait(gen, interval, timeout or self.reply_timeout_seconds)
        except psycopg.errors._WaitTimeout:
            self.pgconn.finish()
            raise ServerStall(f"the server did not reply within {self.reply_timeout_seconds:g} seconds") from None


def connect(**parameters: Any) -> Connection:
    """Open an autocommit connection with the libpq `parameters`."""
    parameters = _CONNECTION_DEFAULTS | parameters | {"client_encoding": "utf8"}
    try:
        connection = Connection.connect(autocommit=True, prepare_threshold=None, **parameters)
    except psycopg.errors.ConnectionTimeout as error:
        raise ServerStall(str(error)) from None
    if (encoding := connection.info.parameter_status("server_encoding") or "UTF8") not in ("UTF8", "SQL_ASCII"):
        _register_escaping_adapters(connection, encoding)
    return connection


def initialize_connection(connection: Connection) -> int:
    """Return the server's time, and let `connection` prepare statements unless it is to a pooler."""
    [(backend_pid, server_time_ms)] = connection.execute(f"SELECT pg_backend_pid(), {SERVER_TIME_SQL}").fetchall()
    if backend_pid == connection.info.backend_pid:
        connection.prepare_threshold = 5
    return int(server_time_ms)


def is_stall(error: BaseException) -> bool:
    """Return whether `error` means that the server did not reply in time."""
    return isinstance(error, ServerStall)


def _escape_characters(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return "".join(f"~u{{{ord(character):x}}}" for character in error.object[error.start : error.end]), error.end


codecs.register_error("agentobs-escape", _escape_characters)


def _register_escaping_adapters(connection: Connection, server_encoding: str) -> None:
    """Make `connection` store each character that `server_encoding` lacks as `~u{hex}`, and restore it on reading."""
    try:
        codec_name = codecs.lookup(server_encoding.replace("WIN", "CP")).name
    except LookupError:
        codec_name = "ascii"

    class EscapingDumper(StrDumperUnknown):
        def dump(self, obj: str) -> Any:
            encoded_text = obj.replace("~u{", "~u{7e}u{").encode(codec_name, "agentobs-escape")
            return super().dump(encoded_text.decode(codec_name))

    class UnescapingLoader(TextLoader):
        def load(self, data: Any) -> str:
            return _ESCAPE_PATTERN.sub(lambda match: chr(int(match[1], 16)), str(data, "utf-8"))

    connection.adapters.register_dumper(str, EscapingDumper)
    connection.adapters.register_loader("text", UnescapingLoader)
