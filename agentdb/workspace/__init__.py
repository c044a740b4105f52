"""Files and databases as they were at a step, and a private view of them."""
