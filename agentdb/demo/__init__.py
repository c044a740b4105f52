"""The bundled agent in files/, the folder that it is copied to, and the tour through it."""
