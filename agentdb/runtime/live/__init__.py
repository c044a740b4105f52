"""Being debugged: the socket that a driver attaches to, and the stops that it asks for."""
