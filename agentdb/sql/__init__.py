"""Read-only SQL over the public views. `engines.query` is the way in."""
