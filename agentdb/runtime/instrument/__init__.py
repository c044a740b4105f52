"""Rewriting project files as they load, keeping every line number."""
