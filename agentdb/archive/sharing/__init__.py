"""`push` and `pull`: handing runs to another store, in a file or on a PostgreSQL server."""
