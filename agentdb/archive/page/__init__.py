"""Exporting runs as one HTML page. `writing` is the way in."""
