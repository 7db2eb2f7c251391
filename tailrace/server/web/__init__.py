"""The HTTP port: the console, metrics, health, and POSTs of rows."""
