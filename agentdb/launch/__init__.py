"""Checking and starting runs, replays and forks."""
