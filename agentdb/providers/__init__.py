"""The providers' wire formats and prices. `registry` finds the dialect of a request."""
