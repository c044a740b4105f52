"""The agent's side of `agentdb chat`. Replays and forks of a chat's run go through it too."""
