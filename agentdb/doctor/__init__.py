"""Checking an installation and a project, without creating or changing anything."""
