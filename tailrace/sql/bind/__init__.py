"""Resolving names against the catalog. `binder` takes a parsed query, and leaves a tree with every column qualified."""
