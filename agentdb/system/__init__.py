"""What agentdb needs of the operating system: locks, private files and folders of its own."""
