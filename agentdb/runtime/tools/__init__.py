"""A tool call as a step."""
