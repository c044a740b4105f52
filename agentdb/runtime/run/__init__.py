"""One run, put together from the parts below it, and its boundary with the world."""
