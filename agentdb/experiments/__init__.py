"""Executing many runs again."""
