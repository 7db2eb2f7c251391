"""Benchmarks. Each figure is a ratio to a peer in the same run, with the answer checked."""
