"""Finding and removing the secrets that were not recognised when they were written."""
