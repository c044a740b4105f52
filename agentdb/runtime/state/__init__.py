"""Seeing whether a tool changed the program's own state, which serving it would leave out."""
