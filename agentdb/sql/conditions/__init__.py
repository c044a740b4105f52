"""The language of a CONDITION, which chooses runs. `selecting.select_runs` is the way in."""
