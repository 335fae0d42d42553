"""Builder of OpenClaw databases, whose entries come from `support.pi`."""

import json
from compression import zstd
from pathlib import Path

from support.opencode import SqliteFile
from support.transcripts import encode_jsonl


class Database(SqliteFile):
    def __init__(self):
        super().__init__(Path.home() / ".openclaw/agents/main/agent", "openclaw-agent.sqlite")
        self.execute_sql("CREATE TABLE transcript_events (session_id, seq, event_json, created_at, event_zstd)")
        self.execute_sql("CREATE TABLE session_windows (session_id, session_key, spawned_by, created_at)")
        self.execute_sql("CREATE TABLE session_transcript_archives (session_id, encoding, archive_blob, created_at)")
        self.execute_sql("CREATE TABLE auth_profile_store (store_json)")

    def add_window(self, session, session_key="main", spawned_by=None, created_ms=0):
        self.execute_sql(
            "INSERT INTO session_windows VALUES (?, ?, ?, ?)", session.id, session_key, spawned_by, created_ms
        )

    def add_event(self, session, seq):
        """Insert line `seq` of `session`. Every third row is compressed."""
        text = json.dumps(session.lines[seq])
        text, data = (None, zstd.compress(text.encode())) if seq % 3 == 2 else (text, None)
        self.execute_sql("INSERT INTO transcript_events VALUES (?, ?, ?, ?, ?)", session.id, seq, text, seq, data)

    def add_session(self, session, **window):
        self.add_window(session, **window)
        for seq in range(len(session.lines)):
            self.add_event(session, seq)

    def archive_session(self, session):
        self.execute_sql("DELETE FROM transcript_events WHERE session_id = ?", session.id)
        data = zstd.compress(encode_jsonl(session.lines))
        self.execute_sql("INSERT INTO session_transcript_archives VALUES (?, 'zstd', ?, 1)", session.id, data)
