"""The ingress process: rows from the ingress port, POSTs and sources, as Arrow batches for the runtime."""
