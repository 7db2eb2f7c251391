"""Sources and sinks: what the server pulls rows from, and pushes rows to."""
