"""The history of a coding agent's session, kept in a file because each hook may be a new process."""

import contextlib
import hashlib
import json
import os
import time

from agentobs._util.files import ensure_private_directory
from agentobs.guard.run_history import RunHistory
from agentobs.hooks import state
from agentobs.policy.data_flow import extract_terms

_RETENTION_SECONDS = 90 * 86_400


class SessionHistory(RunHistory):
    """The history of the session `session_key`. Its file has one JSON line for each addition."""

    def __init__(self, session_key: str) -> None:
        self._new_entries: list[tuple[str, str]] = []
        super().__init__(session_key, lambda chunk: self._new_entries.append(("trust", chunk)))
        file_name = hashlib.sha256(session_key.encode(errors="replace")).hexdigest()[:32]
        self._path = state.get_state_directory() / "history" / file_name
        lines: list[bytes] = []
        with contextlib.suppress(OSError):
            lines = self._path.read_bytes().splitlines()
        self._is_new = not lines
        self._stored_entries: set[tuple[str, str]] = set()
        for line in lines:
            with contextlib.suppress(ValueError, TypeError):  # A crash may truncate a line.
                entry_kind, value = json.loads(line)
                self._load_entry(entry_kind, value)

    def add_prompt(self, prompt: str) -> None:
        """Trust `prompt`, which the user wrote."""
        self.add_terms(extract_terms(prompt))

    def save_changes(self) -> None:
        """Append what was added since the file was read. A failure is reported by the next hook call."""
        entries = {("tool", tool) for tool in self.tool_names} | {("untrusted", self.untrusted_tool or "")}
        new_entries = [entry for entry in (*self._new_entries, *entries - self._stored_entries) if entry[1]]
        if not new_entries:
            return
        try:
            ensure_private_directory(self._path.parent)
            with open(self._path, "ab", buffering=0, opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write("".join(f"\n{json.dumps(entry)}" for entry in new_entries).encode())
        except OSError as error:
            state.set_pending_error(f"The session's history could not be saved ({error.strerror}).")
        if self._is_new:
            self._delete_expired_files()

    def _load_entry(self, entry_kind: str, value: str) -> None:
        if entry_kind == "trust":
            return self.load_chunks([value])
        self._stored_entries.add((entry_kind, value))
        if entry_kind == "tool":
            return self.add_tool(value)
        self.untrusted_tool = self.untrusted_tool or value
        return None

    def _delete_expired_files(self) -> None:
        with contextlib.suppress(OSError):
            for path in self._path.parent.iterdir():
                if time.time() - path.stat().st_mtime > _RETENTION_SECONDS:
                    path.unlink()
