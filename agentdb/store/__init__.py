"""The store: one SQLite file of append-only events."""
