"""The SQL library: one documented query in each .sql file. See docs/queries.md."""
