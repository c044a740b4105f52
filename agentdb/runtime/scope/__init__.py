"""Where in a run the executing code belongs."""
