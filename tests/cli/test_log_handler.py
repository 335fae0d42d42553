import logging

from agentobs.cli import log_handler


def test_warning_rate_limit_resets_after_one_minute(capsys):
    with log_handler.install_warning_handler():
        for text, created_at in [*[("early", 1000)] * 12, ("soon", 1059), ("later", 1060)]:
            logging.getLogger("agentobs").handle(
                logging.makeLogRecord({"msg": text, "levelno": 30, "created": created_at})
            )
    printed_warnings = [line.removeprefix("Warning: ") for line in capsys.readouterr().err.splitlines()]
    assert printed_warnings == [*["early"] * 10, "further warnings are not shown.", "later"]
