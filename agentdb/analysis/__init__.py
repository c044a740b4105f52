"""Questions asked of stored runs. Nothing here executes a program."""
