"""Keeping an agent running in the background, and driving it a turn at a time."""
