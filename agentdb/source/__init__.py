"""Python source: which files are the project's, their syntax, and how their lines move."""
