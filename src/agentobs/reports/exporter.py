"""Streaming export of whole tables as CSV or JSON, newest row first."""

import functools
import json
import re
import tempfile
from collections.abc import Callable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Literal, TextIO, get_args

from agentobs import costs, pricing
from agentobs._util import clock
from agentobs.reports.filters import Filter, check_choice
from agentobs.reports.session_set import SessionSet, open_session_set
from agentobs.reports.totals import iter_spend
from agentobs.reports.usage_report import accumulate_groups, build_key_function, validate_grouping
from agentobs.store import exports
from agentobs.store.location import LedgerLike

Table = Literal["tool-calls", "sessions", "requests", "policy-decisions", "invoice"]
Format = Literal["csv", "json"]
type Cell = str | int | Decimal | None

_COLUMN_NAMES: dict[Table, str] = {
    "tool-calls": """id session_id agent_name tool_name started_at duration_ms status input_summary output_summary
        cost_usd error_message rule_matched input_chars output_chars project""",
    "sessions": """id agent_name started_at ended_at cwd fidelity tool_call_count error_count blocked_count
        total_cost_usd total_tokens_in total_tokens_out exit_code cache_read_tokens requests unpriced_models
        project branch title labels""",
    "requests": """id session_id agent_name started_at model tier thread requests input_tokens output_tokens
        cache_read_tokens cache_write_tokens cache_write_1h_tokens web_searches cost_usd quality project
        input_audio_tokens input_image_tokens input_video_tokens output_audio_tokens output_image_tokens
        output_video_tokens cache_read_audio_tokens cache_read_image_tokens file_searches labels""",
    "policy-decisions": "id tool_call_id session_id tool_name rule_matched decision reason decided_at decided_by",
    "invoice": """account period_start period_end model tier requests input_tokens output_tokens cache_read_tokens
        cache_write_tokens web_searches cost_usd cost_status""",
}
COLUMNS = {table: names.split() for table, names in _COLUMN_NAMES.items()}

_QUOTE = '"'
_FORMULA_PATTERN = re.compile(r"[\t\r\n]|\s*[-=+@\uff0d\uff1d\uff0b\uff20]")


def export(
    file: TextIO | Path,
    table: Table = "tool-calls",
    format: Format = "csv",
    where: Filter | None = None,
    *,
    by: str = "label:customer",
    sync: bool = True,
    ledger: LedgerLike | None = None,
) -> int:
    """Write one table of the ledger as CSV or as a JSON array.

    In CSV, text that a spreadsheet would evaluate as a formula gets a leading apostrophe.

    Args:
        file: An open text file, or a path, which is replaced only after all rows are written.
        table: The table to export.
        format: The output format.
        where: The part of the ledger to cover. By default, all of it.
        by: What identifies an account in the `"invoice"` table, as in `usage`.
        sync: Import new history first.
        ledger: The ledger to use, such as `guard.ledger`. By default, the user's.

    Returns:
        The number of rows written.
    """
    if isinstance(file, Path):
        return _write_atomically(
            file, lambda output_file: export(output_file, table, format, where, by=by, sync=sync, ledger=ledger)
        )
    check_choice("export as", format, get_args(Format))
    rows, row_count, column_names = _read_cells(table, where, by, sync, ledger), 0, COLUMNS[table]
    header = ",".join(column_names) + "\r\n" if format == "csv" else "["
    encode_json = json.JSONEncoder(default=float).encode
    for row_count, row in enumerate(rows, 1):
        if format == "csv":
            line = _format_csv_line(row)
        else:
            line = ("\n" if row_count == 1 else ",\n") + encode_json(dict(zip(column_names, row, strict=True)))
        file.write(header + line)
        header = ""
    file.write(header + ("" if format == "csv" else "\n]\n"))
    return row_count


def export_rows(
    table: Table,
    where: Filter | None = None,
    *,
    by: str = "label:customer",
    sync: bool = True,
    ledger: LedgerLike | None = None,
) -> Iterator[dict[str, Cell]]:
    """Yield the rows that `export` writes for `table`, `where` and `by`, as dictionaries.

    A read transaction stays open until the last row is consumed. `sync` imports new history first.
    `ledger` is the ledger to use, by default the user's.
    """
    return (dict(zip(COLUMNS[table], cells, strict=True)) for cells in _read_cells(table, where, by, sync, ledger))


def _read_cells(
    table: Table, report_filter: Filter | None, grouping: str, sync: bool, ledger: LedgerLike | None
) -> Iterator[tuple[Cell, ...]]:
    check_choice("export", table, get_args(Table))
    validate_grouping(grouping)

    def iter_rows() -> Iterator[tuple[Cell, ...]]:
        with open_session_set(report_filter, sync, ledger) as session_set:
            yield from (
                _iter_invoice_cells(session_set, grouping) if table == "invoice" else _ROW_READERS[table](session_set)
            )

    return iter_rows()


def _write_atomically(path: Path, write_rows: Callable[[TextIO], int]) -> int:
    if path.exists() and not path.is_file():  # a pipe or a device
        with path.open("w", encoding="utf-8", newline="") as output_file:
            return write_rows(output_file)
    target_path = path.resolve()
    target_path.parent.stat()  # so that an error names the missing directory instead of the temporary file
    with tempfile.TemporaryDirectory(dir=target_path.parent, prefix=".export-") as temporary_directory:
        (temporary_path := Path(temporary_directory, target_path.name)).touch(0o600)
        with temporary_path.open("w", encoding="utf-8", newline="") as output_file:
            row_count = write_rows(output_file)
        temporary_path.replace(target_path)
    return row_count


def _format_csv_line(row: tuple[Cell, ...]) -> str:
    csv_fields = [f'"{cell}"' if type(cell) is int else "" if cell is None else _quote_cell(cell) for cell in row]
    return ",".join(csv_fields) + "\r\n"


def _quote_cell(cell: str | int | Decimal) -> str:
    if not isinstance(cell, str):
        return f'"{cell:f}"'
    escape_prefix = "'" if not cell[:1].isalnum() and _FORMULA_PATTERN.match(cell) else ""
    return f'"{escape_prefix}{cell.replace(_QUOTE, _QUOTE * 2) if _QUOTE in cell else cell}"'


def _format_timestamp(timestamp_ms: int | None) -> str | None:
    if timestamp_ms is None:
        return None
    return f"{_format_minute(timestamp_ms // clock.MINUTE_MS)}:{timestamp_ms // 1000 % 60:02}.{timestamp_ms % 1000:03}Z"


@functools.lru_cache(maxsize=1)
def _format_minute(epoch_minute: int) -> str:
    return clock.from_ms(epoch_minute * clock.MINUTE_MS).isoformat()[:16]


def _iter_call_cells(session_set: SessionSet) -> Iterator[tuple[Cell, ...]]:
    for call, duration_ms, rule in exports.iter_calls(session_set.transaction, session_set.scope):
        session = session_set.candidates[call.session]
        yield (
            call.key,
            call.session,
            session.agent,
            call.name,
            _format_timestamp(call.at),
            duration_ms,
            call.status,
            call.input,
            call.output,
            None,  # cost_usd: only requests have a cost
            call.output if call.status == "error" else None,
            rule,
            call.input_chars,
            call.output_chars,
            session.project,
        )


def _iter_session_cells(session_set: SessionSet) -> Iterator[tuple[Cell, ...]]:
    for row in sorted(session_set.sessions.values(), key=lambda row: (-(row.first_at or 0), row.key)):
        totals = session_set.sum_spend([row.key]).to_totals()
        yield (
            row.key,
            row.agent,
            _format_timestamp(row.first_at),
            _format_timestamp(row.last_at),
            row.cwd,
            row.fidelity or "rich",
            *(session_set.count_calls([row.key], status) for status in (None, "error", "blocked")),
            totals.cost_usd,
            totals.tokens_in,
            totals.output_tokens,
            row.exit_code,
            totals.cache_read_tokens,
            totals.requests,
            " ".join(totals.unpriced_models) or None,
            row.project,
            row.branch,
            row.title,
            row.labels,
        )


def _iter_request_cells(session_set: SessionSet) -> Iterator[tuple[Cell, ...]]:
    prices = pricing.table()
    for spend, key, thread in exports.iter_requests(session_set.transaction, session_set.scope):
        if session_set.where.model in (None, spend.model):
            picodollars, _ = costs.compute_cost(spend, prices)
            yield (
                key,
                spend.session,
                spend.agent,
                _format_timestamp(spend.at),
                spend.model or None,
                spend.tier,
                thread or None,
                spend.requests,
                *([None] * len(spend.counts) if spend.quality == "unrecorded" else spend.counts),
                None if picodollars is None else pricing.to_usd(picodollars),
                spend.quality,
                spend.project,
                *([None] * len(spend.detail_counts) if spend.quality == "unrecorded" else spend.detail_counts),
                spend.labels,
            )


def _iter_decision_cells(session_set: SessionSet) -> Iterator[tuple[Cell, ...]]:
    for row in exports.iter_decisions(session_set.transaction, session_set.scope):
        decided_at = _format_timestamp(row.at)
        yield row.key, row.call, row.session, row.tool, row.rule, row.action, row.reason, decided_at, row.decided_by


def _iter_invoice_cells(session_set: SessionSet, grouping: str) -> Iterator[tuple[Cell, ...]]:
    """Yield one line for each account under `grouping`, model and tier. Pruned usage is included."""
    report_filter, window = session_set.where, (session_set.since_ms, session_set.until_ms)
    get_account = build_key_function(grouping, report_filter)
    spends = iter_spend(session_set.transaction, report_filter, window)
    accumulators = accumulate_groups(spends, lambda spend: (get_account(spend), spend.model, spend.tier))
    period_start = _format_timestamp(session_set.since_ms or None)
    has_end = report_filter.until and session_set.until_ms != clock.FAR_FUTURE_MS
    period_end = _format_timestamp(session_set.until_ms if has_end else clock.now_ms())
    for (account, model, tier), accumulator in sorted(accumulators.items()):
        totals = accumulator.to_totals()
        is_estimated = totals.estimated_requests or totals.floor_requests or totals.unrecorded_requests
        yield (
            *(account, period_start, period_end, model or None, tier, totals.requests),
            *(totals.input_tokens, totals.output_tokens, totals.cache_read_tokens, totals.cache_write_tokens),
            *(totals.web_searches, totals.cost_usd),
            "unpriced" if totals.unpriced_models else "estimated" if is_estimated else "exact",
        )


_ROW_READERS: dict[Table, Callable[[SessionSet], Iterator[tuple[Cell, ...]]]] = {
    "tool-calls": _iter_call_cells,
    "sessions": _iter_session_cells,
    "requests": _iter_request_cells,
    "policy-decisions": _iter_decision_cells,
}
