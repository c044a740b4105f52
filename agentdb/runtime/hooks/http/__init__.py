"""HTTP requests as steps, model calls among them."""
