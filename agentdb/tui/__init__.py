"""The terminal app of `agentdb debug`."""
