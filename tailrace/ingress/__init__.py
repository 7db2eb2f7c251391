"""The ingress process: CSV from TCP, to Arrow batches for the runtime."""
