"""Reading one run: what there is to say of it, and finding text in it."""
