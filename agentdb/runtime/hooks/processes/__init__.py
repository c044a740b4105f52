"""Subprocesses as steps."""
