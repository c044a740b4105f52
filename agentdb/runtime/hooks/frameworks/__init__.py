"""One small adapter for each framework, loaded only when the program imports the framework."""
