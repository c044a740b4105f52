"""Moving runs out of a store and between stores, and cleaning them."""
