"""Debugging sessions, which every front end drives."""
