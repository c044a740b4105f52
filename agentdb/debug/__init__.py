"""Launching programs: runs, replays and forks."""
