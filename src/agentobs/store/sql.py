"""Execution of SQLAlchemy Core statements in a ledger transaction.

Most queries use `Transaction.execute`. For batch writes, budget checks and the index lookups that a report repeats
for each session, SQLAlchemy's execution layer would cost more than the queries themselves. They use a
`PreparedStatement`, which is compiled once for each dialect and runs on the driver's cursor. Columns hold only text
and numbers, so no value needs conversion.
"""

import functools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import batched, chain
from operator import itemgetter
from typing import Any, cast

from sqlalchemy import (
    ClauseElement,
    ColumnElement,
    Connection,
    CursorResult,
    Dialect,
    Engine,
    Executable,
    FunctionElement,
    Table,
    Text,
    bindparam,
    insert,
    literal,
    select,
    update,
)
from sqlalchemy.engine.interfaces import DBAPICursor
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.pool import PoolProxiedConnection
from sqlalchemy.sql.compiler import SQLCompiler
lazy from sqlalchemy.dialects import postgresql, sqlite

from agentobs._util import clock
from agentobs.store.models import Base

type Values = Sequence[Any]
type Parameters = Mapping[str, Any]
type CompiledStatement = tuple[str, Callable[[Values], Values] | None]
"""The SQL text, and a function that puts the caller's values in placeholder order, if that order differs."""

SERVER_TIME_SQL = "(extract(epoch FROM clock_timestamp()) * 1000)::bigint"

_VALUES_CLAUSE_PATTERN = re.compile(r" VALUES (\([?, ]+\))(?![^?]*\?)")
_ROWS_PER_INSERT = 40
_ROWS_PER_FETCH = 2000
_KEYS_PER_LOOKUP = 250
_MIN_KEYS_FOR_BULK_LOOKUP = 8


class PreparedStatement:
    """A statement that is built and compiled on first use, once for each dialect.

    `build_statement` returns the Core construct, and `parameter_names` are its bind parameters in the order that
    callers pass their values.
    """

    def __init__(self, build_statement: Callable[[Dialect], ClauseElement], *parameter_names: str) -> None:
        self._build_statement = build_statement
        self._parameter_names = parameter_names
        self._compiled_by_dialect: dict[str, CompiledStatement] = {}

    @classmethod
    def from_statement(cls, statement: ClauseElement, *parameter_names: str) -> PreparedStatement:
        """Return the Core `statement` prepared to take the values of `parameter_names`, in that order."""
        return cls(lambda _: statement, *parameter_names)

    def compile_for(self, dialect: Dialect) -> CompiledStatement:
        """Return the statement compiled for `dialect`."""
        if dialect.name not in self._compiled_by_dialect:
            self._compiled_by_dialect[dialect.name] = self._compile_statement(dialect)
        return self._compiled_by_dialect[dialect.name]

    def _compile_statement(self, dialect: Dialect) -> CompiledStatement:
        compiler = cast(SQLCompiler, self._build_statement(dialect).compile(dialect=dialect))
        state = compiler.construct_expanded_state(dict.fromkeys(self._parameter_names))
        placeholder_names = tuple(state.positiontup or ())
        if placeholder_names == self._parameter_names:
            return state.statement, None
        constants = {name: state.parameters[name] for name in placeholder_names if name not in self._parameter_names}
        indexes_by_name = {name: index for index, name in enumerate((*self._parameter_names, *constants))}
        # The extra item, which is dropped again, makes `itemgetter` return a tuple even for one placeholder.
        select_values = itemgetter(*(indexes_by_name[name] for name in placeholder_names), 0)
        constant_values = tuple(constants.values())
        return state.statement, lambda values: select_values((*values, *constant_values))[:-1]


class Transaction:
    """An open transaction on one connection. `Ledger` begins and ends it."""

    __slots__ = ("_core_connection", "_engine", "_pooled_connection", "_streamed_results", "cursor", "dialect")

    def __init__(self, engine: Engine, pooled_connection: PoolProxiedConnection, cursor: DBAPICursor) -> None:
        self.cursor = cursor
        self.dialect = engine.dialect
        self._engine = engine
        self._pooled_connection = pooled_connection
        self._core_connection: Connection | None = None
        self._streamed_results: tuple[CursorResult[*tuple[Any, ...]], ...] = ()

    def execute(
        self, statement: Executable, parameters: Parameters | Sequence[Parameters] | None = None
    ) -> CursorResult[*tuple[Any, ...]]:
        """Execute the Core `statement` with `parameters`. The caller must fetch all rows of the result."""
        if self._core_connection is None:
            self._core_connection = Connection(self._engine, self._pooled_connection)
        return self._core_connection.execute(statement, parameters)

    def fetch_time_ms(self) -> int:
        """Return the database's time, on which workers with different clocks agree. For SQLite it is this machine's."""
        if self.dialect.name == "sqlite":
            return clock.now_ms()
        self.cursor.execute(f"SELECT {SERVER_TIME_SQL}")
        return int(self.cursor.fetchall()[0][0])

    def execute_for_each(self, statement: Executable, parameter_sets: Sequence[Parameters]) -> None:
        """Execute the Core `statement` once for each of `parameter_sets`, which may be empty."""
        if parameter_sets:
            self.execute(statement, parameter_sets)

    def fetch_tuples(self, statement: Executable, parameters: Parameters | None = None) -> list[Any]:
        """Return the rows of the Core `statement` as plain tuples."""
        return list(map(tuple, self.execute(statement, parameters).all()))

    def fetch_rows[RowT: tuple[Any, ...]](
        self, row_type: type[RowT], statement: Executable, parameters: Parameters | None = None
    ) -> list[RowT]:
        """Return the rows of the Core `statement` as `row_type`, a named tuple with the same fields."""
        result = self.execute(statement, parameters)
        return list(map(_get_row_factory(row_type, tuple(result.keys())), result.all()))

    def stream_results(self, statement: Executable, parameters: Parameters | None = None) -> Iterator[Any]:
        """Execute the Core `statement`, and return an iterator that fetches its rows in chunks."""
        return chain.from_iterable(self._open_stream(statement, parameters).partitions(_ROWS_PER_FETCH))

    def stream_rows[RowT: tuple[Any, ...]](
        self, row_type: type[RowT], statement: Executable, parameters: Parameters | None = None
    ) -> Iterator[RowT]:
        """Execute the Core `statement`, and return an iterator of `row_type` that fetches its rows in chunks."""
        result = self._open_stream(statement, parameters)
        make_row = _get_row_factory(row_type, tuple(result.keys()))
        return map(make_row, chain.from_iterable(result.partitions(_ROWS_PER_FETCH)))

    def close_streams(self) -> None:
        """Close every streamed result. On SQLite, an unfinished one would keep its snapshot after the commit."""
        for result in self._streamed_results:
            result.close()

    def execute_prepared(self, statement: PreparedStatement, values: Values = ()) -> int:
        """Execute `statement` with `values` on the driver's cursor, and return the number of rows changed."""
        sql, reorder_values = statement.compile_for(self.dialect)
        self.cursor.execute(sql, reorder_values(values) if reorder_values else values)
        return self.cursor.rowcount

    def fetch_prepared(self, statement: PreparedStatement, values: Values = ()) -> Sequence[Any]:
        """Return all rows of `statement` with `values`, as plain tuples."""
        sql, reorder_values = statement.compile_for(self.dialect)
        self.cursor.execute(sql, reorder_values(values) if reorder_values else values)
        return self.cursor.fetchall()

    def stream_prepared(self, statement: PreparedStatement, values: Values = ()) -> Iterator[Any]:
        """Yield the rows of `statement` with `values`. No other prepared statement may run until the last row."""
        self.execute_prepared(statement, values)
        while rows := self.cursor.fetchmany(_ROWS_PER_FETCH):
            yield from rows

    def execute_many(self, statement: PreparedStatement, rows: Sequence[Values]) -> None:
        """Execute the prepared `statement` for each of `rows`, combining inserts on SQLite."""
        if len(rows) == 1:
            self.execute_prepared(statement, rows[0])
        elif rows:
            sql, reorder_values = statement.compile_for(self.dialect)
            rows = list(map(reorder_values, rows)) if reorder_values else rows
            if self.dialect.name != "sqlite" or not (match := _VALUES_CLAUSE_PATTERN.search(sql)):
                self.cursor.executemany(sql, rows)
                return
            # `executemany` releases the GIL for each row, so with a busy thread it would hold the lock for seconds.
            for chunk in batched(rows, _ROWS_PER_INSERT, strict=False):
                bulk_sql = sql[: match.end()] + f", {match[1]}" * (len(chunk) - 1) + sql[match.end() :]
                self.cursor.execute(bulk_sql, list(chain.from_iterable(chunk)))

    def _open_stream(self, statement: Executable, parameters: Parameters | None) -> CursorResult[*tuple[Any, ...]]:
        result = self.execute(statement, parameters)
        self._streamed_results += (result,)
        return result


@functools.cache
def _get_row_factory(row_type: Any, column_names: tuple[str, ...]) -> Callable[[Iterable[Any]], Any]:
    """Return a constructor of `row_type`, after checking that its fields are exactly `column_names`."""
    if column_names != row_type._fields:
        raise TypeError(f"{row_type.__name__} has the fields {row_type._fields}, but the query has {column_names}")
    return functools.partial(tuple.__new__, row_type)  # twice as fast as `_make`


class _JsonElements(FunctionElement[Any]):
    """A table-valued function that returns the elements of a JSON array."""

    inherit_cache = True
    name = "json_elements"


@compiles(_JsonElements, "sqlite")
def _compile_json_elements_for_sqlite(element: _JsonElements, compiler: SQLCompiler, **options: Any) -> str:
    return f"json_each({compiler.process(element.clauses, **options)})"


@compiles(_JsonElements, "postgresql")
def _compile_json_elements_for_postgresql(element: _JsonElements, compiler: SQLCompiler, **options: Any) -> str:
    return f"json_array_elements_text(CAST({compiler.process(element.clauses, **options)} AS JSON))"


def encode_json_array(values: Iterable[str]) -> str:
    """Return `values` as a JSON array without Unicode escapes, which PostgreSQL accepts only in a UTF-8 database."""
    return json.dumps(list(values), ensure_ascii=False)


def build_membership_test(column: Any, values: Iterable[str]) -> ColumnElement[bool]:
    """Return the condition `column IN values`. The values are bound as one JSON array, so their number is unlimited."""
    return build_json_membership_test(column, literal(encode_json_array(values), Text))


def build_json_membership_test(column: Any, json_array: ColumnElement[str]) -> ColumnElement[bool]:
    """Return the condition that `column` is an element of `json_array`, a text expression."""
    elements = _JsonElements(json_array).table_valued("value")
    return cast(ColumnElement[bool], column.in_(select(elements.c.value)))


def get_table(model: type[Base]) -> Table:
    """Return the Core table of `model`."""
    return cast(Table, model.__table__)


def get_columns(model: type[Base], column_names: Iterable[str]) -> list[Any]:
    """Return the columns of `model` with `column_names`, in that order."""
    return [get_table(model).c[name] for name in column_names]


def build_upsert(dialect: Dialect, model: type[Base], column_names: Iterable[str]) -> Any:
    """Return an insert of `column_names` into `model` that has the `on_conflict_*` methods of `dialect`."""
    statement = (sqlite if dialect.name == "sqlite" else postgresql).insert(get_table(model))
    return statement.values({name: bindparam(name) for name in column_names}).inline()


class KeyedTable[RowT: tuple[Any, ...]]:
    """Lookups and writes for the table of `model`, whose rows are `row_type`, a named tuple with a `key` field."""

    def __init__(self, model: type[Base], row_type: type[RowT]) -> None:
        self.model = model
        self.table = table = get_table(model)
        self.row_type = row_type
        field_names: tuple[str, ...] = row_type._fields  # type: ignore[attr-defined]
        self.make_row: Callable[[Values], RowT] = row_type._make  # type: ignore[attr-defined]
        self.columns = get_columns(model, field_names)
        key_parameters = [f"key{index}" for index in range(_KEYS_PER_LOOKUP)]
        self._select_by_key = PreparedStatement(
            lambda _: select(*self.columns).where(table.c.key == bindparam("key")), "key"
        )
        self._select_by_keys = PreparedStatement(
            lambda _: select(*self.columns).where(table.c.key.in_(map(bindparam, key_parameters))), *key_parameters
        )
        # A failure rolls back the whole transaction, so SQLite need not copy pages in order to undo one statement.
        insert_or_fail = insert(table).prefix_with("OR FAIL", dialect="sqlite")
        self.insert_statement = PreparedStatement(
            lambda _: insert_or_fail.values({name: bindparam(name) for name in field_names}).inline(), *field_names
        )
        self.insert_if_absent_statement = PreparedStatement(
            lambda dialect: build_upsert(dialect, model, field_names).on_conflict_do_nothing(), *field_names
        )
        self.update_statement = PreparedStatement(
            lambda _: (
                update(table)
                .where(table.c.key == bindparam("row_key"))
                .values({name: bindparam(name) for name in field_names if name != "key"})
            ),
            *("row_key" if name == "key" else name for name in field_names),
        )

    def get_row(self, transaction: Transaction, key: str) -> RowT | None:
        """Return the row with `key`, or `None`."""
        rows = transaction.fetch_prepared(self._select_by_key, (key,))
        return self.make_row(rows[0]) if rows else None

    def fetch_by_keys(self, transaction: Transaction, keys: Sequence[str]) -> dict[str, RowT]:
        """Return the rows that exist for `keys`, by key."""
        records: list[Values] = []
        if len(keys) < _MIN_KEYS_FOR_BULK_LOOKUP:
            for key in keys:
                records += transaction.fetch_prepared(self._select_by_key, (key,))
        else:
            for chunk in batched(keys, _KEYS_PER_LOOKUP, strict=False):
                padding = (chunk[0],) * (_KEYS_PER_LOOKUP - len(chunk))
                records += transaction.fetch_prepared(self._select_by_keys, chunk + padding)
        return {row.key: row for row in map(self.make_row, records)}  # type: ignore[attr-defined]

    def insert_if_absent(self, transaction: Transaction, row: RowT) -> bool:
        """Insert `row` unless its key exists, and return whether it was inserted."""
        return bool(transaction.execute_prepared(self.insert_if_absent_statement, row))

    def update_row(self, transaction: Transaction, row: RowT) -> None:
        """Replace the stored row that has the key of `row`, if there is one."""
        transaction.execute_prepared(self.update_statement, row)

    def upsert(self, transaction: Transaction, rows: Sequence[RowT], *, if_newer: bool = False) -> None:
        """Insert `rows`, replacing any with the same keys. With `if_newer`, a row with a later `at` is not replaced."""
        new_rows: Sequence[Any] = rows
        stored_rows: dict[str, Any] = self.fetch_by_keys(transaction, list({row.key for row in new_rows}))
        latest_rows = dict(stored_rows)
        for row in new_rows:
            if not if_newer or row.key not in latest_rows or row.at >= latest_rows[row.key].at:
                latest_rows[row.key] = row
        self.save_changes(transaction, stored_rows, latest_rows)

    def save_changes(
        self, transaction: Transaction, stored_rows: Mapping[str, RowT], latest_rows: Mapping[str, RowT]
    ) -> list[tuple[RowT | None, RowT]]:
        """Write the `latest_rows` that differ from `stored_rows`, and return the old and new row of each change."""
        changes = [(old_row, row) for key, row in latest_rows.items() if (old_row := stored_rows.get(key)) != row]
        transaction.execute_many(self.insert_statement, [row for old_row, row in changes if old_row is None])
        transaction.execute_many(self.update_statement, [row for old_row, row in changes if old_row is not None])
        return changes
