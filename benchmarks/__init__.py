"""Measures of agentdb against a baseline taken in the same run. See docs/benchmarks.md."""
