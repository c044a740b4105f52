"""Serving a recording to a replay or a fork."""
