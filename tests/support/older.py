"""Making a recording look as if an earlier release had made it."""

import sqlite3
from contextlib import closing


def mark_as_capture(project, version):
    """The program must have taken only such steps as that version of the rules knew."""
    with closing(sqlite3.connect(project.db)) as connection, connection:
        triggers = connection.execute("SELECT name, sql FROM sqlite_master WHERE type = 'trigger'")
        triggers = triggers.fetchall()
        for name, _ in triggers:
            connection.execute(f"DROP TRIGGER {name}")
        connection.execute(
            "UPDATE events SET data = json_set(data, '$.capture', ?), checksum = NULL "
            "WHERE kind = 'run.started'",
            [version],
        )
        for _, sql in triggers:
            connection.execute(sql)
