"""Writers of synthetic histories for the other agents, run by `TemporaryHome.call_function`.

A turn is a prompt, a request and a shell call with 4 kB of output. Each writer adds turns to one session.
"""

import contextlib
import json
import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from agentobs import ingest
from agentobs._util import paths
from agentobs.adapters.base import get_app_directory

TURN_BYTES = 5000
TURNS_PER_SESSION = 50
MODEL = "claude-sonnet-4-6"
TOOL_OUTPUT = "".join(f"tests/test_cart.py::test_total[{number:03}] PASSED\n" for number in range(90))
START_MS = 1_780_000_000_000


class Turn(NamedTuple):
    id: str
    timestamp_ms: int

    @property
    def iso_timestamp(self) -> str:
        return datetime.fromtimestamp(self.timestamp_ms / 1000, UTC).isoformat(timespec="milliseconds")

    @property
    def prompt(self) -> str:
        return f"Find out why the total is wrong in case {self.id}."

    @property
    def tool_input(self) -> dict[str, str]:
        return {"command": f"pytest -q -k {self.id[-8:]}"}


class Session(NamedTuple):
    index: int
    turn_range: range

    @property
    def id(self) -> str:
        return f"{self.index:08x}-0000-4000-8000-000000000000"

    def get_turn(self, turn_index: int) -> Turn:
        return Turn(f"turn_{self.index:012}_{turn_index:08}", START_MS + self.index * 3_600_000 + turn_index * 10_000)

    def iterate_new_turns(self) -> Iterator[Turn]:
        return map(self.get_turn, self.turn_range)

    def iterate_all_turns(self) -> Iterator[Turn]:
        return map(self.get_turn, range(self.turn_range.stop))


def _append_records(path: Path, session: Session, header_records: list[Any], records: Iterable[Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        for record_group in (header_records if not session.turn_range.start else [], records):
            file.writelines(f"{record if isinstance(record, str) else json.dumps(record)}\n" for record in record_group)


def _write_json(path: Path, value: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


@contextlib.contextmanager
def _open_database(path: Path, schema: str) -> Iterator[Callable[..., None]]:
    """Open the SQLite database at `path`, creating it with `schema`, and yield a function that inserts a row."""
    path.parent.mkdir(parents=True, exist_ok=True)
    is_new = not path.exists()
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        connection.executescript("PRAGMA synchronous = OFF;" + schema * is_new)

        def insert_row(table: str, *row: Any) -> None:
            values = [json.dumps(value) if isinstance(value, dict | list) else value for value in row]
            connection.execute(f"REPLACE INTO {table} VALUES ({','.join('?' * len(row))})", values)

        yield insert_row


def _build_gemini_chat(session: Session, turns: Iterable[Turn]) -> tuple[Path, dict[str, str], Iterator[Any]]:
    def generate_messages() -> Iterator[Any]:
        for turn in turns:
            result = [{"functionResponse": {"id": turn.id, "response": {"output": TOOL_OUTPUT}}}]
            call = {"id": turn.id, "name": "run_shell_command", "args": turn.tool_input, "status": "success"}
            reply = {"model": MODEL, "tokens": {"input": 900, "output": 80}, "toolCalls": [call | {"result": result}]}
            yield {"id": f"{turn.id}u", "timestamp": turn.iso_timestamp, "type": "user", "content": turn.prompt}
            yield {"id": turn.id, "timestamp": turn.iso_timestamp, "type": "gemini", "content": "Done."} | reply

    path = Path.home() / f".gemini/tmp/app/chats/session-{session.id[:8]}"
    return (
        path,
        {"sessionId": session.id, "projectHash": "0", "startTime": session.get_turn(0).iso_timestamp},
        generate_messages(),
    )


def write_gemini_log(session: Session) -> None:
    path, header, messages = _build_gemini_chat(session, session.iterate_new_turns())
    _append_records(path.with_suffix(".jsonl"), session, [header], messages)


def write_gemini_document(session: Session) -> None:
    path, header, messages = _build_gemini_chat(session, session.iterate_all_turns())
    _write_json(path.with_suffix(".json"), header | {"messages": list(messages)})


def write_copilot_session(session: Session) -> None:
    def build_event(turn: Turn, event_type: str, **data: Any) -> Any:
        return {"type": event_type, "id": f"{turn.id}/{event_type}", "timestamp": turn.iso_timestamp, "data": data}

    def generate_events(turn: Turn) -> Iterator[Any]:
        yield build_event(turn, "user.message", content=turn.prompt)
        yield build_event(turn, "assistant.message", content="Done.", outputTokens=80)
        yield build_event(turn, "tool.execution_start", toolCallId=turn.id, toolName="bash", arguments=turn.tool_input)
        yield build_event(
            turn, "tool.execution_complete", toolCallId=turn.id, success=True, result={"content": TOOL_OUTPUT}
        )

    schema = """
        CREATE TABLE assistant_usage_events (id INTEGER PRIMARY KEY, session_id, model, input_tokens, output_tokens,
            created_at, duration_ms);
        CREATE INDEX by_session ON assistant_usage_events (session_id, id);"""
    with _open_database(Path.home() / ".copilot/session-store.db", schema) as insert_row:
        for turn in session.iterate_new_turns():
            insert_row(
                "assistant_usage_events",
                None,
                session.id,
                MODEL,
                900 + session.index,
                80,
                turn.iso_timestamp,
                turn.timestamp_ms % 86_400_000 // 1000,
            )
    start_event = build_event(
        session.get_turn(0), "session.start", sessionId=session.id, selectedModel=MODEL, context={"cwd": "/app"}
    )
    path = Path.home() / ".copilot/session-state" / session.id / "events.jsonl"
    _append_records(
        path,
        session,
        [start_event],
        (record for turn in session.iterate_new_turns() for record in generate_events(turn)),
    )


def _generate_opencode_rows(turn: Turn) -> Iterator[tuple[str, Any, Any]]:
    """Yield the ID, data and single part of each message in `turn`."""
    state = {
        "status": "completed",
        "input": turn.tool_input,
        "output": TOOL_OUTPUT,
        "time": {"start": turn.timestamp_ms, "end": turn.timestamp_ms},
    }
    reply = {"role": "assistant", "modelID": MODEL, "tokens": {"input": 900, "output": 80}}
    timestamps = {"time": {"created": turn.timestamp_ms, "completed": turn.timestamp_ms + 5}}
    yield f"{turn.id}a", {"role": "user"} | timestamps, {"type": "text", "text": turn.prompt}
    yield f"{turn.id}b", reply | timestamps, {"type": "tool", "tool": "bash", "callID": turn.id, "state": state}


def write_opencode_database(session: Session) -> None:
    schema = """
        CREATE TABLE session (id TEXT PRIMARY KEY, parent_id, directory, title, version, time_created);
        CREATE TABLE message (id TEXT PRIMARY KEY, session_id, time_created, data);
        CREATE TABLE part (id TEXT PRIMARY KEY, message_id, session_id, data);
        CREATE INDEX by_session ON message (session_id, time_created, id);
        CREATE INDEX by_message ON part (message_id, id);"""
    with _open_database(Path.home() / ".local/share/opencode/opencode.db", schema) as insert_row:
        insert_row("session", session.id, None, "/app", "Work", "1", session.get_turn(0).timestamp_ms)
        for turn in session.iterate_new_turns():
            for message_id, message, part in _generate_opencode_rows(turn):
                insert_row("message", message_id, session.id, turn.timestamp_ms, message)
                insert_row("part", message_id, message_id, session.id, part)


def write_opencode_files(session: Session) -> None:
    storage = Path.home() / ".local/share/opencode/storage"
    session_info = {"id": session.id, "directory": "/app", "time": {"created": session.get_turn(0).timestamp_ms}}
    _write_json(storage / f"session/app/{session.id}.json", session_info)
    for turn in session.iterate_new_turns():
        for message_id, message, part in _generate_opencode_rows(turn):
            _write_json(
                storage / f"message/{session.id}/{message_id}.json",
                message | {"id": message_id, "sessionID": session.id},
            )
            _write_json(storage / f"part/{message_id}/{message_id}.json", part)


def write_hermes_session(session: Session) -> None:
    schema = """
        CREATE TABLE sessions (id TEXT PRIMARY KEY, source, parent_session_id, started_at, cwd);
        CREATE TABLE messages (id INTEGER PRIMARY KEY, session_id, role, content, tool_calls, tool_call_id, timestamp);
        CREATE TABLE session_model_usage (session_id, model, api_call_count, input_tokens, output_tokens, first_seen,
            last_seen, PRIMARY KEY (session_id, model));
        CREATE INDEX by_parent ON sessions (parent_session_id);
        CREATE INDEX by_session ON messages (session_id, timestamp);"""
    with _open_database(Path.home() / ".hermes/state.db", schema) as insert_row:
        start_seconds, turn_count = session.get_turn(0).timestamp_ms / 1000, session.turn_range.stop
        insert_row("sessions", session.id, "cli", None, start_seconds, "/app")
        for turn in session.iterate_new_turns():
            timestamp, function = (
                turn.timestamp_ms / 1000,
                {"name": "terminal", "arguments": json.dumps(turn.tool_input)},
            )
            insert_row("messages", None, session.id, "user", turn.prompt, None, None, timestamp)
            insert_row(
                "messages",
                None,
                session.id,
                "assistant",
                "",
                [{"id": turn.id, "function": function}],
                None,
                timestamp + 1,
            )
            insert_row(
                "messages",
                None,
                session.id,
                "tool",
                {"output": TOOL_OUTPUT, "exit_code": 0},
                None,
                turn.id,
                timestamp + 2,
            )
        insert_row(
            "session_model_usage",
            session.id,
            MODEL,
            turn_count,
            900 * turn_count,
            80 * turn_count,
            start_seconds,
            timestamp + 1,
        )


def write_cursor_database(session: Session) -> None:
    schema = "CREATE TABLE cursorDiskKV (key TEXT UNIQUE, value BLOB);"
    with _open_database(get_app_directory("Cursor") / "User/globalStorage/state.vscdb", schema) as insert_row:
        for turn in session.iterate_new_turns():
            tool = {"toolCallId": turn.id, "name": "run_terminal_cmd", "status": "completed", "result": TOOL_OUTPUT}
            user_record = {"type": 1, "text": turn.prompt, "requestId": turn.id, "createdAt": turn.iso_timestamp}
            assistant_record = {
                "type": 2,
                "toolFormerData": tool | {"rawArgs": json.dumps(turn.tool_input)},
                "createdAt": turn.iso_timestamp,
            }
            insert_row("cursorDiskKV", f"bubbleId:{session.id}:{turn.id}a", user_record)
            insert_row(
                "cursorDiskKV",
                f"bubbleId:{session.id}:{turn.id}b",
                assistant_record | {"tokenCount": {"inputTokens": 900}},
            )
        headers = [{"bubbleId": turn.id + suffix} for turn in session.iterate_all_turns() for suffix in "ab"]
        chat = {"createdAt": session.get_turn(0).timestamp_ms, "fullConversationHeadersOnly": headers}
        insert_row("cursorDiskKV", f"composerData:{session.id}", chat)


def write_cursor_transcript(session: Session) -> None:
    def generate_records(turn: Turn) -> Iterator[Any]:
        blocks = [
            {"type": "text", "text": TOOL_OUTPUT},
            {"type": "tool_use", "name": "Shell", "input": turn.tool_input},
        ]
        yield {"role": "user", "message": {"content": [{"type": "text", "text": turn.prompt}]}}
        yield {"role": "assistant", "message": {"content": blocks}}

    path = Path.home() / f".cursor/projects/app/agent-transcripts/{session.id}/{session.id}.jsonl"
    _append_records(
        path, session, [], (record for turn in session.iterate_new_turns() for record in generate_records(turn))
    )


def _build_vscode_chat(session: Session) -> tuple[Path, dict[str, Any]]:
    path = get_app_directory("Code") / "User/workspaceStorage/app/chatSessions" / session.id
    return path, {
        "version": 3,
        "sessionId": session.id,
        "creationDate": session.get_turn(0).timestamp_ms,
        "requests": [],
    }


def _build_vscode_turn(turn: Turn) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the fields that VS Code writes when `turn` starts, and those that it adds when it ends."""
    invocation = {
        "kind": "toolInvocationSerialized",
        "toolId": "run_in_terminal",
        "toolCallId": turn.id,
        "isComplete": True,
    }
    call = {"id": turn.id, "name": "run_in_terminal", "arguments": json.dumps(turn.tool_input)}
    metadata = {"toolCallRounds": [{"toolCalls": [call]}], "toolCallResults": {turn.id: {"content": [TOOL_OUTPUT]}}}
    user_record = {
        "requestId": turn.id,
        "timestamp": turn.timestamp_ms,
        "message": {"text": turn.prompt},
        "modelId": MODEL,
    }
    return user_record, {
        "response": [invocation],
        "result": {"metadata": metadata | {"promptTokens": 900, "outputTokens": 80}},
    }


def write_vscode_log(session: Session) -> None:
    def generate_changes() -> Iterator[Any]:
        for index, (user_record, result_fields) in zip(
            session.turn_range, map(_build_vscode_turn, session.iterate_new_turns()), strict=True
        ):
            yield {"kind": 2, "k": ["requests"], "v": [user_record]}
            yield {"kind": 2, "k": ["requests", index, "response"], "v": result_fields["response"]}
            yield {"kind": 1, "k": ["requests", index, "result"], "v": result_fields["result"]}

    path, chat = _build_vscode_chat(session)
    _append_records(path.with_suffix(".jsonl"), session, [{"kind": 0, "v": chat}], generate_changes())


def write_vscode_document(session: Session) -> None:
    path, chat = _build_vscode_chat(session)
    turns = [
        user_record | result_fields
        for user_record, result_fields in map(_build_vscode_turn, session.iterate_all_turns())
    ]
    _write_json(path.with_suffix(".json"), chat | {"requests": turns})


def write_cline_task(session: Session) -> None:
    def generate_rows(turn: Turn) -> Iterator[Any]:
        usage_record = json.dumps({"request": turn.prompt, "tokensIn": 900, "tokensOut": 80, "cost": 0.01})
        texts_by_kind = {
            "user_feedback": turn.prompt,
            "api_req_started": usage_record,
            **turn.tool_input,
            "command_output": TOOL_OUTPUT,
        }
        for index, (record_type, text) in enumerate(texts_by_kind.items()):
            yield {"ts": turn.timestamp_ms + index, "type": "say", "say": record_type, "text": text}

    path = Path.home() / f".cline/data/tasks/{session.index}/ui_messages.json"
    _write_json(path, [row for turn in session.iterate_all_turns() for row in generate_rows(turn)])


def write_cline_session(session: Session) -> None:
    def generate_messages(turn: Turn) -> Iterator[Any]:
        call = {"type": "tool_use", "id": turn.id, "name": "run_commands", "input": turn.tool_input}
        result = {"type": "tool_result", "tool_use_id": turn.id, "content": TOOL_OUTPUT}
        usage_record = {"modelInfo": {"id": MODEL}, "metrics": {"inputTokens": 900, "outputTokens": 80}}
        yield {"id": f"{turn.id}a", "ts": turn.timestamp_ms, "role": "user", "content": turn.prompt}
        yield {"id": f"{turn.id}b", "ts": turn.timestamp_ms, "role": "assistant", "content": [call]} | usage_record
        yield {"id": f"{turn.id}c", "ts": turn.timestamp_ms, "role": "user", "content": [result]}

    path = Path.home() / f".cline/data/sessions/{session.id}/{session.id}.messages.json"
    _write_json(
        path,
        {
            "sessionId": session.id,
            "messages": [record for turn in session.iterate_all_turns() for record in generate_messages(turn)],
        },
    )


def write_pi_session(session: Session) -> None:
    def generate_records(turn: Turn) -> Iterator[Any]:
        call = {"type": "toolCall", "id": turn.id, "name": "bash", "arguments": turn.tool_input}
        for message in (
            {"role": "user", "content": [{"type": "text", "text": turn.prompt}]},
            {"role": "assistant", "content": [call], "model": MODEL, "usage": {"input": 900, "output": 80}},
            {"role": "toolResult", "content": [{"type": "text", "text": TOOL_OUTPUT}], "toolCallId": turn.id},
        ):
            message_id, message["timestamp"] = turn.id + message["role"], turn.timestamp_ms
            yield {"type": "message", "id": message_id, "timestamp": turn.iso_timestamp, "message": message}

    header = {"type": "session", "id": session.id, "timestamp": session.get_turn(0).iso_timestamp, "cwd": "/app"}
    path = Path.home() / f".pi/agent/sessions/--app--/2026_{session.id}.jsonl"
    _append_records(
        path, session, [header], (record for turn in session.iterate_new_turns() for record in generate_records(turn))
    )


def write_cowork_session(session: Session) -> None:
    def generate_records(turn: Turn) -> Iterator[Any]:
        call = {"type": "tool_use", "id": turn.id, "name": "Bash", "input": turn.tool_input}
        reply = {"id": turn.id, "model": MODEL, "content": [call], "usage": {"input_tokens": 900, "output_tokens": 80}}
        result = {"content": [{"type": "tool_result", "tool_use_id": turn.id, "content": TOOL_OUTPUT}]}
        for index, (record_type, message) in enumerate(
            [("user", {"content": turn.prompt}), ("assistant", reply), ("user", result)]
        ):
            common_fields = {
                "uuid": f"{turn.id}/{index}",
                "sessionId": session.id,
                "timestamp": turn.iso_timestamp,
                "cwd": "/app",
            }
            yield {"type": record_type, "message": message | {"role": record_type}} | common_fields

    task = get_app_directory("Claude") / f"local-agent-mode-sessions/account/team/local_{session.id}"
    path = task / f".claude/projects/app/{session.id}.jsonl"
    _append_records(
        path, session, [], (record for turn in session.iterate_new_turns() for record in generate_records(turn))
    )


def write_aider_history(session: Session) -> None:
    start_line = f"# aider chat started at {session.get_turn(0).iso_timestamp[:19].replace('T', ' ')}"
    usage_record = "> Tokens: 900 sent, 80 received. Cost: $0.01 message, $0.01 session.  "
    turns = (f"\n#### {turn.prompt}  \n\n{TOOL_OUTPUT}\n{usage_record}" for turn in session.iterate_new_turns())
    header_lines = ["", start_line, "", f"> Model: {MODEL} with diff edit format  "]
    _append_records(Path.home() / "app/.aider.chat.history.md", session, header_lines, turns)


def write_custom_log(session: Session) -> None:
    names = "inputTokens", "model", "timestamp", "sessionId", "toolName", "toolInput", "toolOutput"
    source = {"id": "own", "roots": ["~/.own"], "fields": {name: [name] for name in names}}
    _write_json(paths.get_config_directory() / "sources.json", {"sources": [source]})
    rows = (
        (900, MODEL, turn.iso_timestamp, session.id, "bash", turn.tool_input, TOOL_OUTPUT)
        for turn in session.iterate_new_turns()
    )
    _append_records(
        Path.home() / f".own/{session.id}.jsonl", session, [], (dict(zip(names, row, strict=True)) for row in rows)
    )


WRITERS: dict[str, Callable[[Session], None]] = {
    "Gemini CLI, .jsonl": write_gemini_log,
    "Gemini CLI, .json": write_gemini_document,
    "Copilot CLI, log and store": write_copilot_session,
    "OpenCode, database": write_opencode_database,
    "OpenCode, older files": write_opencode_files,
    "Hermes": write_hermes_session,
    "Cursor, database": write_cursor_database,
    "Cursor, transcripts": write_cursor_transcript,
    "Copilot Chat, .jsonl": write_vscode_log,
    "Copilot Chat, .json": write_vscode_document,
    "Cline, tasks": write_cline_task,
    "Cline, sessions": write_cline_session,
    "pi": write_pi_session,
    "Cowork": write_cowork_session,
    "aider": write_aider_history,
    "A sources.json log": write_custom_log,
}


def list_writer_names() -> list[str]:
    return list(WRITERS)


def write_history(name: str, megabytes: float, is_single_session: bool) -> tuple[int, int]:
    """Write `megabytes` of history with the writer `name`, and return the session count and turns per session."""
    turn_count = max(round(megabytes * 10**6 / TURN_BYTES), TURNS_PER_SESSION)
    session_count, turns_per_session = (
        (1, turn_count) if is_single_session else (turn_count // TURNS_PER_SESSION, TURNS_PER_SESSION)
    )
    for index in range(session_count):
        WRITERS[name](Session(index, range(turns_per_session)))
    return session_count, turns_per_session


def measure_incremental_import(name: str, session_count: int, turn_count: int) -> tuple[float, float]:
    """Return the minimum CPU seconds that a warm process takes to import nothing, and to import one new turn."""

    def measure_import(expected_requests: int) -> float:
        start_seconds = sum(os.times()[2:4]) + time.process_time()
        result = ingest.import_history()
        if result.problems or result.requests != expected_requests:
            raise RuntimeError(f"{name} should have {expected_requests} new requests: {result}")
        return sum(os.times()[2:4]) + time.process_time() - start_seconds

    def measure_new_turn(turn_index: int) -> float:
        WRITERS[name](Session(session_count - 1, range(turn_index, turn_index + 1)))
        return measure_import(expected_requests=1)

    return min(measure_import(expected_requests=0) for _ in range(3)), min(
        map(measure_new_turn, range(turn_count, turn_count + 3))
    )
