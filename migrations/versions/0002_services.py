"""Add the tables and columns that services need."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    _add_detail_count_columns()
    _add_approval_columns()
    _add_team_columns()
    _create_team_aggregates()
    _create_run_records()
    _create_counters()
    _add_definition_scopes()


def _add_approval_columns() -> None:
    for column_name in ("call", "matched", "decided_by"):
        op.add_column("approvals", sa.Column(column_name, TEXT, nullable=True))
    for column_name in ("expires_at", "decision_ttl_ms"):
        op.add_column("approvals", sa.Column(column_name, sa.BigInteger(), nullable=True))
    op.execute("UPDATE approvals SET expires_at = COALESCE(decided_at, requested_at) + 3600000")
    op.create_index("ix_approvals_state", "approvals", ["state", "expires_at"])
    for column_name in ("decided_by", "matched"):
        op.add_column("decisions", sa.Column(column_name, TEXT, nullable=True))


def _add_team_columns() -> None:
    op.add_column("members", sa.Column("approval_digest", TEXT, nullable=True))
    op.add_column("members", sa.Column("erased_at", sa.BigInteger(), nullable=True))
    op.add_column("origins", sa.Column("is_synced", sa.BigInteger(), nullable=False, server_default="0"))
    op.execute("UPDATE origins SET is_synced = 1 WHERE key IN (SELECT key FROM outcomes WHERE source = 'elsewhere')")


def _create_team_aggregates() -> None:
    def build_columns(column_type: sa.types.TypeEngine[Any], names: str, nullable: bool = False) -> list[Any]:
        return [sa.Column(name, column_type, nullable=nullable) for name in names.split()]

    op.create_table(
        "team_views",
        *build_columns(TEXT, "key"),
        *build_columns(sa.BigInteger(), "last_change built_since updated_at"),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_table(
        "team_sessions",
        *build_columns(TEXT, "view session"),
        *build_columns(sa.BigInteger(), "change last_at"),
        *build_columns(sa.BigInteger(), "due_at", nullable=True),
        *build_columns(TEXT, "contributions", nullable=True),
        sa.PrimaryKeyConstraint("view", "session"),
    )
    op.create_index("ix_team_sessions_due_at", "team_sessions", ["view", "due_at", "last_at"])
    op.create_table(
        "team_totals",
        *build_columns(TEXT, "view category"),
        *build_columns(sa.BigInteger(), "day"),
        *build_columns(TEXT, "digest kind name member agent project"),
        *build_columns(
            sa.BigInteger(),
            """session_count occurrence_count scored_count success_count score_sum scored_priced_count scored_milliusd
            scored_picousd failed_call_count session_day_count recorded_count priced_count request_count input_tokens
            output_tokens cache_read_tokens cache_write_tokens cost_milliusd cost_picousd""",
        ),
        sa.PrimaryKeyConstraint("view", "category", "day", "digest"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "stored_reports",
        *build_columns(TEXT, "key view"),
        *build_columns(sa.BigInteger(), "at"),
        *build_columns(TEXT, "result"),
        sa.PrimaryKeyConstraint("key"),
    )


def _create_run_records() -> None:
    op.create_table(
        "run_records",
        sa.Column("key", TEXT, nullable=False),
        sa.Column("session", TEXT, nullable=False),
        sa.Column("at", sa.BigInteger(), nullable=False),
        sa.Column("kind", TEXT, nullable=False),
        sa.Column("text", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_index("ix_run_records_session", "run_records", ["session", "kind"])


def _add_detail_count_columns() -> None:
    media_columns = [f"{side}_{modality}" for side in ("input", "output") for modality in ("audio", "image", "video")]
    for table_name in ("requests", "holds", "rollups"):
        for column_name in (*media_columns, "cache_read_audio", "cache_read_image", "file_searches"):
            op.add_column(table_name, sa.Column(column_name, sa.BigInteger(), nullable=False, server_default="0"))


def _create_counters() -> None:
    unbounded_integer = sa.Numeric().with_variant(sa.Text(), "sqlite")
    op.create_table(
        "counters",
        sa.Column("series", TEXT, nullable=False),
        sa.Column("subject", TEXT, nullable=False),
        sa.Column("at", sa.BigInteger(), nullable=False),
        sa.Column("agent", TEXT, nullable=False),
        sa.Column("unpriced_model", TEXT, nullable=False),
        sa.Column("expires_at", sa.BigInteger(), nullable=False),
        sa.Column("spent", unbounded_integer, nullable=False),
        sa.Column("held", unbounded_integer, nullable=False),
        sa.PrimaryKeyConstraint("series", "subject", "at", "agent", "unpriced_model"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "backlog",
        sa.Column("key", TEXT, nullable=False),
        sa.Column("entry", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("key"),
    )
    op.add_column("holds", sa.Column("charges", TEXT, nullable=False, server_default="[]"))


def _add_definition_scopes() -> None:
    """Put the saved budgets in the global scope, which every call loads."""
    op.create_table(
        "scopes",
        sa.Column("key", TEXT, nullable=False),
        sa.Column("version", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("key"),
        sqlite_with_rowid=False,
    )
    op.add_column("budgets", sa.Column("scope", TEXT, nullable=False, server_default=""))
    op.create_index("ix_budgets_scope", "budgets", ["scope"])
    op.execute("UPDATE budgets SET key = 'budget:' || key")
    op.execute(
        "INSERT INTO budgets (key, definition) SELECT 'marker:saved', '' FROM notices WHERE key = 'budgets saved'"
    )
    op.execute("INSERT INTO scopes (key, version) SELECT DISTINCT scope, 1 FROM budgets")
