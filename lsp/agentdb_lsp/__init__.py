"""The language server. It translates between LSP and `agentdb.analysis.annotations`."""
