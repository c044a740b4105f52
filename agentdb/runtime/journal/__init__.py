"""Numbering a run's steps, and writing its events."""
