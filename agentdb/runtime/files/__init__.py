"""A run's side of the workspace: recording its changes to files, and keeping a replay's private."""
