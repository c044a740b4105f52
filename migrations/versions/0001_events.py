"""Events and content."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "content",
        sa.Column("hash", sa.Text, primary_key=True),
        sa.Column("body", sa.Text),
        sa.Column("packed", sa.LargeBinary),
    )
    op.create_table(
        "events",
        sa.Column("position", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("run_id", sa.Text, nullable=False),
        sa.Column("seq", sa.BigInteger, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("at", sa.Double),
        sa.Column("step", sa.BigInteger),
        sa.Column("parent_step", sa.BigInteger),
        sa.Column("type", sa.Text),
        sa.Column("name", sa.Text),
        sa.Column("status", sa.Text),
        sa.Column("number", sa.BigInteger),
        sa.Column("inherited", sa.SmallInteger, nullable=False),
        sa.Column("file", sa.Text),
        sa.Column("line", sa.Integer),
        sa.Column("duration_ms", sa.Double),
        sa.Column("input_tokens", sa.BigInteger),
        sa.Column("cached_tokens", sa.BigInteger),
        sa.Column("output_tokens", sa.BigInteger),
        sa.Column("cost_usd", sa.Double),
        sa.Column("value", sa.Text),
        sa.Column("content", sa.Text),
        sa.Column("wire", sa.Text),
        sa.Column("data", sa.Text),
        sa.Column("version", sa.SmallInteger, nullable=False),
    )
    op.create_index("events_by_run", "events", ["run_id", "seq"], unique=True)
    op.create_index("events_by_kind", "events", ["kind", "run_id", "step"])
    sources = sa.text("kind = 'source'")
    op.create_index(
        "events_by_source",
        "events",
        ["kind", "file"],
        sqlite_where=sources,
        postgresql_where=sources,
    )
    if op.get_context().dialect.name == "sqlite":
        for table in ("events", "content"):
            for action in ("UPDATE", "DELETE"):
                op.execute(
                    f"CREATE TRIGGER {table}_no_{action.lower()} BEFORE {action} ON {table} "
                    f"BEGIN SELECT RAISE(ABORT, '{table} is append-only'); END"
                )
    else:
        op.execute(
            "CREATE OR REPLACE FUNCTION agentdb_append_only() RETURNS trigger LANGUAGE plpgsql AS "
            "$$ BEGIN RAISE EXCEPTION USING MESSAGE = TG_TABLE_NAME || ' is append-only'; END $$"
        )
        for table in ("events", "content"):
            op.execute(
                f"CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON {table} "
                "EXECUTE FUNCTION agentdb_append_only()"
            )
