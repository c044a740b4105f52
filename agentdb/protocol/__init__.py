"""What agentdb's processes tell each other."""
