"""Watching the program's lines: values, breakpoints and positions."""
