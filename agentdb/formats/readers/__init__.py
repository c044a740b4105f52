"""One module for each format that is read. Each has `detect` and `read`; see `registry.py`."""
