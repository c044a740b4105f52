"""Exporting the views as Parquet files. `exporting` is the way in."""
