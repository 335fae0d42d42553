"""A builder that fills the ledger from canonical events."""

import itertools
from datetime import UTC, datetime, timedelta

from agentobs import Usage, events
from agentobs.events import Body
from agentobs.store import writer
from agentobs.store.ledger import open_ledger
from agentobs.store.mapping import RowMapper

START_TIME = datetime(2026, 3, 2, 10, 7, tzinfo=UTC)
MODEL = "claude-sonnet-4-5"  # $3 per million input tokens


class SessionBuilder:
    """Builder of one session's events, whose clock advances one second with each event."""

    def __init__(self, session="s1", agent="claude", start_time=START_TIME, cwd="/code/app", key_prefix=None):
        self.session, self.agent, self.current_time, self.events = session, agent, start_time, []
        self._keys = (f"{key_prefix or session}-{index}" for index in itertools.count())
        self.add_event(events.SessionInfo, cwd=cwd, opened=True, title=f"About {session}")

    def add_event(self, event_type, key=None, **fields):
        self.events.append(
            event_type(session=self.session, at=self.current_time, key=key or next(self._keys), **fields)
        )
        return self.advance_clock(seconds=1)

    def advance_clock(self, **duration):
        self.current_time += timedelta(**duration)
        return self

    def add_prompt(self):
        return self.add_event(events.Prompt, text=Body("Fix it"))

    def add_request(self, input_tokens=1000, model=MODEL, **fields):
        return self.add_event(events.Request, model=model, usage=Usage(input=input_tokens), **fields)

    def add_call(self, name="Bash", status="success", output="ok", **tool_input):
        key = next(self._keys)
        self.add_event(events.ToolCall, key, name=name, input=Body(tool_input or {"command": "ls"}))
        return self.add_event(events.ToolResult, key, status=status, output=Body(output))

    def write_to_ledger(self):
        mapper = RowMapper(self.agent)
        for event in self.events:
            mapper.add_events(event)
        with open_ledger().begin_write() as transaction:
            writer.store_batch(transaction, mapper.build_batch())
        return self


def build_sample_session(session="s1", **options):
    """Return a builder for `session` with one prompt, four requests and four tool calls, one of which fails."""
    builder = (
        SessionBuilder(session, **options)
        .add_prompt()
        .add_request()
        .add_call(command="cd x && git status", output="x" * 4000)
    )
    builder.add_request().add_call(status="error").add_request().add_call("mcp__github__search", q="a").add_call(
        "Skill", skill="pdf"
    )
    return builder.advance_clock(minutes=3).add_request()
