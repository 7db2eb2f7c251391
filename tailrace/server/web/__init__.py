"""The HTTP port: the console, metrics and health."""
