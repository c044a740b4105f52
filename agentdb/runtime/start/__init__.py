"""The ways into a run: `agentdb run`, and the Python API."""
