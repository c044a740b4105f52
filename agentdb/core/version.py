"""The version, in a module of its own so that no other has to import the package's top."""

__version__ = "0.1.0"
