"""Divergence search: why some runs are bad and others good. `finding.diverge` is the way in."""
