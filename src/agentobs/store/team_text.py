"""Removal of the text of a member's sessions from a team server's ledger."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Select, bindparam, delete, or_, select, update

from agentobs.store import models, team_queries
from agentobs.store.models import Call, Finding, Note, Origin, Outcome, PrunedActivity, PullLink
from agentobs.store.rows import ActivityTotal
from agentobs.store.sql import Transaction, build_membership_test, get_columns, get_table
from agentobs.store.writer import ADD_TO_PRUNED_ACTIVITY


class MemberText:
    """The text that `member` sent, as stored in `transaction`. `only_synced` excludes sessions from the events API.

    Each method that removes text returns the number of rows that it changed.
    """

    def __init__(self, transaction: Transaction, member: str, *, only_synced: bool) -> None:
        self._transaction = transaction
        self._is_selected = (Origin.member == member) & (Origin.is_synced >= int(only_synced))
        self._session_keys: Select[str] = select(Origin.key).where(self._is_selected)

    def fetch_session_keys(self) -> list[str]:
        """Return the keys of the selected sessions."""
        return list(self._transaction.execute(self._session_keys).scalars())

    def mark_sessions_changed(self) -> None:
        """Give the selected sessions a new change number."""
        change = team_queries.get_last_change(self._transaction) + 1
        self._transaction.execute(update(Origin).where(self._is_selected).values(change=change))

    def clear_notes(self, kinds: Collection[str]) -> int:
        """Clear the text of the notes of `kinds`."""
        is_selected = Note.session.in_(self._session_keys) & Note.kind.in_(kinds) & (Note.text != "")
        return self._transaction.execute(update(Note).where(is_selected).values(text="")).rowcount

    def clear_titles(self) -> int:
        """Clear the titles and labels of the sessions, and the titles of their pull requests."""
        pull_keys = select(PullLink.pull).where(PullLink.session.in_(self._session_keys))
        is_session_selected = models.Session.key.in_(self._session_keys)
        return self._clear_columns(models.Session, is_session_selected, "title", "labels") + self._clear_columns(
            models.PullRequest, models.PullRequest.key.in_(pull_keys), "title"
        )

    def clear_directories(self) -> int:
        """Clear the working directories of the sessions."""
        return self._clear_columns(models.Session, models.Session.key.in_(self._session_keys), "cwd")

    def clear_verdict_reasons(self) -> int:
        """Clear the reasons of the sessions' verdicts."""
        return self._clear_columns(models.Verdict, models.Verdict.session.in_(self._session_keys), "reason")

    def delete_excerpts(self) -> int:
        """Delete the diffs and test output."""
        statement = delete(models.Excerpt).where(models.Excerpt.session.in_(self._session_keys))
        return self._transaction.execute(statement).rowcount

    def clear_calls(self, is_kept_tool: Callable[[str], bool], strip_input: Callable[[str], str | None]) -> int:
        """Clear the inputs and outputs of calls. If `is_kept_tool` accepts its name, an input gets `strip_input`."""
        is_selected = Call.session.in_(self._session_keys)
        tool_names = self._transaction.execute(select(Call.name).where(is_selected).distinct()).scalars()
        is_kept = build_membership_test(Call.name, [name for name in tool_names if name and is_kept_tool(name)])
        rows = self._transaction.fetch_tuples(select(Call.key, Call.input).where(is_selected, is_kept))
        new_inputs = [(key, new_input) for key, text in rows if text and (new_input := strip_input(text)) != text]
        return (
            self._set_by_key(Call, "input", new_inputs)
            + self._clear_columns(Call, is_selected & is_kept, "output")
            + self._clear_columns(Call, is_selected & (Call.name.is_(None) | ~is_kept), "input", "output")
        )

    def replace_activity_subjects(self, strip_subject: Callable[[str, str], str]) -> int:
        """Apply `strip_subject` to the tool name and subject of pruned activity, and sum the rows that then match."""
        columns = get_columns(PrunedActivity, ("session", "at", *ActivityTotal._fields))
        is_selected = PrunedActivity.session.in_(self._session_keys) & (PrunedActivity.subject != "")
        old_rows = self._transaction.fetch_tuples(select(*columns).where(is_selected))
        new_rows = [
            (session_key, slot_start, name, strip_subject(name, subject), *counters)
            for session_key, slot_start, name, subject, *counters in old_rows
        ]
        if changed_count := sum(tuple(old) != new for old, new in zip(old_rows, new_rows, strict=True)):
            self._transaction.execute(delete(PrunedActivity).where(is_selected))
            self._transaction.execute_many(ADD_TO_PRUNED_ACTIVITY, new_rows)
        return changed_count

    def replace_evidence(self, strip_evidence: Callable[[str], str]) -> int:
        """Apply `strip_evidence` to the JSON evidence of synced scores, and clear that of the other scores."""
        is_selected, is_synced = Outcome.key.in_(self._session_keys), Outcome.source == "elsewhere"
        rows = self._transaction.fetch_tuples(select(Outcome.key, Outcome.quotes).where(is_selected, is_synced))
        new_quotes = [(key, new_text) for key, text in rows if text and (new_text := strip_evidence(text)) != text]
        cleared_count = self._clear_columns(Outcome, is_selected & ~is_synced, "quotes")
        return cleared_count + self._set_by_key(Outcome, "quotes", new_quotes)

    def replace_finding_titles(self, strip_title: Callable[[str, str], str]) -> int:
        """Apply `strip_title` to the kind and title of each finding, and sum the findings that then match."""
        columns = get_columns(Finding, ("session", "kind", "title", "count"))
        rows = self._transaction.fetch_tuples(select(*columns).where(Finding.session.in_(self._session_keys)))
        counts_by_session: dict[str, dict[tuple[str, str], int]] = {}
        changed_keys = []
        for session_key, kind, title, count in rows:
            counts, new_title = counts_by_session.setdefault(session_key, {}), strip_title(kind, title)
            counts[kind, new_title] = counts.get((kind, new_title), 0) + count
            if new_title != title:
                changed_keys.append(session_key)
        team_queries.replace_findings(self._transaction, {key: counts_by_session[key] for key in changed_keys})
        return len(changed_keys)

    def _clear_columns(self, model: Any, is_selected: ColumnElement[bool], *column_names: str) -> int:
        has_text = or_(*(column.is_not(None) for column in get_columns(model, column_names)))
        statement = update(model).where(is_selected, has_text).values(dict.fromkeys(column_names))
        return self._transaction.execute(statement).rowcount

    def _set_by_key(self, model: Any, column_name: str, values: Sequence[tuple[str, str | None]]) -> int:
        table = get_table(model)
        self._transaction.execute_for_each(
            update(table).where(table.c.key == bindparam("row_key")),
            [{"row_key": key, column_name: value} for key, value in values],
        )
        return len(values)
