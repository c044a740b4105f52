"""Recordings as regression tests: the pytest plugin, a front end like `cli`."""
