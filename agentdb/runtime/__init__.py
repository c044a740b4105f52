"""Everything that lives in the agent's process."""
