"""The egress process: results from the runtime, to CSV over TCP."""
