"""The PostgreSQL function that applies a list of updates in one statement.

It takes the steps of `counters.apply_update`, and also stores the rows of a batch that need no merge in Python. The
server runs the whole request without waiting for the client, so a frozen client holds no lock.

The function is generated from the models and named after a hash of its source, so two versions of agentobs can use
one ledger during a deployment.
"""

import functools
import hashlib
from collections.abc import Iterable
from typing import Any

from sqlalchemy.dialects import postgresql

from agentobs._util.clock import SLOT_MS
from agentobs.store import models, tombstones, writer
from agentobs.store.rows import COUNTER_FIELDS, Batch, CallRow, RequestRow, SessionRow
from agentobs.store.sql import SERVER_TIME_SQL, KeyedTable, get_table
from agentobs.store.updates import MAX_CLOCK_ERROR_MS, CounterChange

FLUSH_SEQUENCE = "commit_flush"

_LOCK_CLASS_ID = 0x61676E74  # "agnt"
_LOCK_TIMEOUT_MS = 3000
_ROW_LOCK_TIMEOUT_MS = 100  # only a write transaction on the same session can hold a row that the function needs
_MAX_ROWS_PER_BATCH = 500  # a larger one would delay other processes' calls
_INSERT_ONLY_TABLES: dict[str, KeyedTable[Any]] = {
    "notes": writer.NOTES,
    "decisions": writer.DECISIONS,
    "run_records": writer.RUN_RECORDS,
}
_SUPPORTED_FIELDS = {"requests", "calls", "sessions", "released", *_INSERT_ONLY_TABLES}
_NEGATE_CHARGE_SQL = (
    "changes := changes || jsonb_build_array(jsonb_set(item, '{-1}', to_jsonb(-(item -> -1)::numeric)));"
)
_CALL_INPUT_FIELDS = ("session", "thread", "at", "name", "input", "input_chars")
_SESSION_SCOPE_FIELDS = ("cwd", "project", "labels")
_LATEST_SESSION_FIELDS = ("title", "parent", "exit_code")


def prepare_batch(batch: Batch) -> Batch | None:
    """Return `batch` with one row for each key, or `None` if only a write transaction can store it."""
    if (
        any(getattr(batch, name) for name in batch.__struct_fields__ if name not in _SUPPORTED_FIELDS)
        or batch.count_rows() > _MAX_ROWS_PER_BATCH
        or any(row.opened_at for row in batch.sessions)
        or any(row.name is None for row in batch.calls)
        or not tombstones.is_live_batch(batch)
    ):
        return None
    merged_batch = Batch()
    merged_batch.extend(batch)
    for rows in (merged_batch.requests, merged_batch.calls, merged_batch.notes, merged_batch.sessions):
        rows_by_key: dict[str, Any] = {}
        for row in rows:
            if old_row := rows_by_key.get(row.key):
                if getattr(old_row, "session", None) != getattr(row, "session", None):
                    return None
                rows_by_key[row.key] = old_row.merge_with(row)
            else:
                rows_by_key[row.key] = row
        rows[:] = rows_by_key.values()
    session_keys = {row.key for row in batch.sessions}
    return merged_batch if all(row.session in session_keys for row in batch.requests) else None


def _format_names(names: Iterable[str], prefix: str = "") -> str:
    return ", ".join(f'{prefix}"{name}"' for name in names)


def _format_values(model: Any, fields: tuple[str, ...], names: Iterable[str], source: str = "item") -> str:
    """Return the SQL for the columns `names` of `model`, read from the JSON array `source` in the order of `fields`."""
    columns, dialect = get_table(model).c, postgresql.dialect()  # type: ignore[no-untyped-call]
    return ", ".join(
        f"({source} ->> {fields.index(name)})::{columns[name].type.compile(dialect).partition(' COLLATE')[0]}"
        for name in names
    )


def _format_insert(model: Any, fields: tuple[str, ...]) -> str:
    values = _format_values(model, fields, fields)
    return f"INSERT INTO {model.__tablename__} AS stored ({_format_names(fields)}) VALUES ({values})"


def _format_loop(array_sql: str, body_sql: str) -> str:
    return f"""IF {array_sql} IS NOT NULL THEN
        FOR item_index IN 0 .. jsonb_array_length({array_sql}) - 1 LOOP
            item := {array_sql} -> item_index;
            {body_sql}
        END LOOP;
    END IF;"""


def _format_conflict_checks() -> str:
    """Return the SQL that sets `status` if a stored row needs `writer`'s merge with a row of `batch`."""
    call_fields, session_fields = CallRow._fields, SessionRow._fields
    conditions = {
        "requests": "FROM requests WHERE key = item ->> 0",
        "notes": "FROM notes WHERE key = item ->> 0",
        "calls": f"""FROM tool_calls WHERE key = item ->> 0 AND (
            ({_format_names(_CALL_INPUT_FIELDS)})
                IS DISTINCT FROM ({_format_values(models.Call, call_fields, _CALL_INPUT_FIELDS)})
            OR status <> 'pending' AND item ->> {call_fields.index("status")} <> 'pending')""",
        "sessions": f"""FROM sessions WHERE key = item ->> 0 AND ({_format_names(_SESSION_SCOPE_FIELDS)})
            IS DISTINCT FROM ({_format_values(models.Session, session_fields, _SESSION_SCOPE_FIELDS)})""",
    }
    return "\n".join(
        _format_loop(f"(batch -> '{name}')", f"IF EXISTS (SELECT {condition}) THEN result := 'conflict'; END IF;")
        for name, condition in conditions.items()
    )


def _format_session_merge(name: str) -> str:
    if function_name := {"first_at": "least", "placed_at": "least", "last_at": "greatest"}.get(name):
        return f'"{name}" = {function_name}(stored."{name}", excluded."{name}")'
    preferred_row, other_row = ("excluded", "stored") if name in _LATEST_SESSION_FIELDS else ("stored", "excluded")
    return f'"{name}" = coalesce({preferred_row}."{name}", {other_row}."{name}")'


def _format_row_writes() -> str:
    """Return the SQL that stores the rows of `batch`, as `writer` does."""
    request_fields, slot_ms = RequestRow._fields, SLOT_MS
    rollup_fields = [name for name in writer.ROLLUP_FIELDS if name != "at"]
    statements = {
        "sessions": f"""{_format_insert(models.Session, SessionRow._fields)}
            ON CONFLICT (key) DO UPDATE SET {", ".join(map(_format_session_merge, SessionRow._fields[1:]))};""",
        "requests": f"""{_format_insert(models.Request, request_fields)};
            INSERT INTO rollups AS stored (at, {_format_names(rollup_fields)}) VALUES (
                {_format_values(models.Request, request_fields, ["at"])} / {slot_ms} * {slot_ms},
                {_format_values(models.Request, request_fields, rollup_fields)})
            ON CONFLICT ({_format_names(writer.ROLLUP_KEY_FIELDS)}) DO UPDATE
            SET {", ".join(f'"{name}" = stored."{name}" + excluded."{name}"' for name in COUNTER_FIELDS)};""",
        "calls": f"""{_format_insert(models.Call, CallRow._fields)} ON CONFLICT (key) DO UPDATE
            SET ({_format_names(CallRow._fields[1:])}) = ({_format_names(CallRow._fields[1:], "excluded.")})
            WHERE excluded.status <> 'pending';""",
    }
    for name, table in _INSERT_ONLY_TABLES.items():
        statements[name] = f"{_format_insert(table.model, table.row_type._fields)} ON CONFLICT DO NOTHING;"
    return "\n".join(_format_loop(f"(batch -> '{name}')", statement) for name, statement in statements.items())


def _format_counter_addition(array_sql: str) -> str:
    """Return the SQL that adds the changes in `array_sql` to the counters."""
    return _format_loop(
        array_sql,
        f"""{_format_insert(models.Counter, CounterChange._fields)}
        ON CONFLICT ({_format_names(get_table(models.Counter).primary_key.columns.keys())})
        DO UPDATE SET spent = stored.spent + excluded.spent, held = stored.held + excluded.held,
            expires_at = greatest(stored.expires_at, excluded.expires_at);""",
    )


def _format_body() -> str:
    request_fields, session_fields = RequestRow._fields, SessionRow._fields
    return f"""
DECLARE
    u jsonb; item jsonb; batch jsonb; hold_charges jsonb; changes jsonb; parts jsonb; query_values jsonb;
    changed_scopes jsonb; outcomes jsonb := '[]'; result text; is_current boolean; has_backlog boolean;
    is_repeated boolean; current_revision bigint; first_spend_ms bigint; amount numeric;
BEGIN
IF is_write THEN
    PERFORM set_config('synchronous_commit', 'off', true);
    PERFORM pg_advisory_xact_lock({_LOCK_CLASS_ID}, hashtext(current_schema()));
    PERFORM set_config('lock_timeout', '{_ROW_LOCK_TIMEOUT_MS}', true);
END IF;
FOR update_index IN 0 .. jsonb_array_length(updates) - 1 LOOP
    u := updates -> update_index;
    batch := u -> 'batch';
    result := 'applied'; query_values := '[]'; changes := '[]'; changed_scopes := '{{}}'; first_spend_ms := NULL;

    SELECT revision, EXISTS (SELECT FROM backlog), NOT EXISTS (
        SELECT FROM jsonb_each(u -> 'scope_versions') AS expected
        WHERE expected.value::bigint <> coalesce((SELECT version FROM scopes WHERE key = expected.key), 0))
    INTO current_revision, has_backlog, is_current FROM state WHERE id = 1;
    IF NOT is_current THEN
        SELECT jsonb_object_agg(expected.key, jsonb_build_array(
            coalesce((SELECT version FROM scopes WHERE key = expected.key), 0),
            (SELECT coalesce(jsonb_object_agg(key, definition), '{{}}') FROM budgets WHERE scope = expected.key)))
        INTO changed_scopes FROM jsonb_each(u -> 'scope_versions') AS expected;
    END IF;
    IF u ? 'session_key' THEN
        SELECT min(at + 0) INTO first_spend_ms FROM rollups
        WHERE session >= u ->> 'session_key' AND session < (u ->> 'session_key') || '0'
            AND (session = u ->> 'session_key' OR session > (u ->> 'session_key') || '/');
    END IF;
    is_repeated := false;
    IF u ? 'hold' AND batch IS NULL THEN
        is_repeated := EXISTS (SELECT FROM holds WHERE key = u -> 'hold' -> 0 ->> 0);
    END IF;
    IF NOT (u ? 'spend' OR is_repeated) AND (
        NOT is_current OR (u -> 'revision')::bigint <> current_revision OR u ? 'needs_empty_backlog' AND has_backlog
        OR first_spend_ms < (u -> 'min_spend_ms')::bigint
        OR abs((u -> 'now_ms')::bigint - {SERVER_TIME_SQL}) > {MAX_CLOCK_ERROR_MS}
    ) THEN
        result := 'stale';
    END IF;
    {
        _format_loop(
            "(u -> 'backlog_keys')",
            "IF NOT EXISTS (SELECT FROM backlog WHERE key = item #>> '{}') THEN result := 'stale'; END IF;",
        )
    }

    IF result = 'applied' THEN
        {
        _format_loop(
            "(u -> 'queries')",
            '''SELECT coalesce(jsonb_agg(jsonb_build_array(at, agent, unpriced_model, spent, held)), '[]'),
                coalesce(sum(spent + held) FILTER (WHERE NOT (item -> 5) ? agent), 0)
            INTO parts, amount FROM counters
            WHERE series = item ->> 0 AND subject = item ->> 1
                AND at >= (item ->> 2)::bigint AND at < (item ->> 3)::bigint;
            query_values := query_values || jsonb_build_array(parts);
            IF amount > (item ->> 4)::numeric AND NOT is_repeated THEN result := 'refused'; END IF;''',
        )
    }
    END IF;
    IF result = 'applied' AND batch IS NOT NULL THEN
        {_format_conflict_checks()}
        IF u ? 'needs_holds' THEN
            {
        _format_loop(
            "(batch -> 'released')",
            '''PERFORM FROM holds WHERE key = item #>> '{}' FOR UPDATE SKIP LOCKED;
            IF NOT FOUND THEN result := 'conflict'; END IF;''',
        )
    }
        END IF;
    END IF;

    IF result = 'applied' AND NOT is_repeated THEN
        IF batch IS NOT NULL THEN
            {_format_row_writes()}
            IF batch ? 'released' THEN
                FOR hold_index IN 0 .. jsonb_array_length(batch -> 'released') - 1 LOOP
                    DELETE FROM holds WHERE key = batch -> 'released' ->> hold_index
                    RETURNING charges::jsonb INTO hold_charges;
                    {_format_loop("hold_charges", _NEGATE_CHARGE_SQL)}
                END LOOP;
            END IF;
        END IF;
        IF is_current OR coalesce(u -> 'spend', '[]') = '[]' THEN
            changes := changes || coalesce(u -> 'changes', '[]');
            {_format_counter_addition("changes")}
        ELSE -- the released amounts stay held until the spend that replaces them is counted
            INSERT INTO backlog (key, entry)
            VALUES (gen_random_uuid()::text, jsonb_build_object('spend', u -> 'spend', 'charges', changes)::text);
        END IF;
        IF u ? 'hold' THEN
            item := u -> 'hold' -> 1;
            IF NOT EXISTS (SELECT FROM sessions WHERE key = item ->> 0) THEN
                {_format_insert(models.Session, session_fields)} ON CONFLICT DO NOTHING;
            END IF;
            item := u -> 'hold' -> 0;
            hold_charges := u -> 'hold' -> 4;
            INSERT INTO holds ({_format_names(request_fields)}, host, pid, charges) VALUES (
                {_format_values(models.Hold, request_fields, request_fields)},
                u -> 'hold' ->> 2, (u -> 'hold' -> 3)::bigint, hold_charges::text);
            {_format_counter_addition("hold_charges")}
        END IF;
        {_format_loop("(u -> 'backlog_keys')", "DELETE FROM backlog WHERE key = item #>> '{}';")}
        {
        _format_loop(
            "(u -> 'definitions')",
            '''DELETE FROM budgets WHERE key = item ->> 0;
            IF item ->> 2 IS NOT NULL THEN
                INSERT INTO budgets (key, scope, definition) VALUES (item ->> 0, item ->> 1, item ->> 2);
            END IF;
            INSERT INTO scopes (key, version) VALUES (item ->> 1, (u -> 'new_version')::bigint)
            ON CONFLICT (key) DO UPDATE SET version = excluded.version;''',
        )
    }
    END IF;
    outcomes := outcomes || jsonb_build_object(
        'status', result, 'revision', current_revision, 'has_backlog', has_backlog, 'changed_scopes', changed_scopes,
        'first_spend_ms', first_spend_ms, 'values', query_values);
END LOOP;
RETURN jsonb_build_array({SERVER_TIME_SQL}, outcomes)::text;
END"""


@functools.cache
def build_function() -> tuple[str, str]:
    """Return the name of the function and the SQL that creates it in the first schema of the search path."""
    body = _format_body()
    name = f"apply_updates_{hashlib.sha256(body.encode()).hexdigest()[:12]}"
    # Every statement is an index lookup, and a plan that was cached while a table was empty must not scan it later.
    settings = "SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off"
    settings += f" SET search_path FROM CURRENT SET lock_timeout = {_LOCK_TIMEOUT_MS}"
    return name, (
        f"CREATE SEQUENCE IF NOT EXISTS {FLUSH_SEQUENCE}; "
        f"CREATE OR REPLACE FUNCTION {name}(updates jsonb, is_write boolean) RETURNS text "
        f"LANGUAGE plpgsql {settings} AS $body${body}$body$"
    )
