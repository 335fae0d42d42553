"""Logging handler that prints the library's warnings."""

import contextlib
import logging
from collections.abc import Iterator

from agentobs.cli.output import print_warning


class _RateLimitedHandler(logging.Handler):
    """Handler that prints at most ten warnings a minute: an import can log thousands, and a server runs for weeks."""

    MAX_WARNINGS_PER_MINUTE = 10
    warning_count = 0
    window_start_time = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        if record.name == "agentobs.refusals":  # a command that runs a guard prints its refusals itself
            return
        if record.created - self.window_start_time >= 60:
            self.warning_count, self.window_start_time = 0, record.created
        self.warning_count += 1
        if self.warning_count <= self.MAX_WARNINGS_PER_MINUTE:
            print_warning(record.getMessage())
        elif self.warning_count == self.MAX_WARNINGS_PER_MINUTE + 1:
            print_warning("further warnings are not shown.")


@contextlib.contextmanager
def install_warning_handler() -> Iterator[None]:
    logger, handler = logging.getLogger("agentobs"), _RateLimitedHandler()
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
