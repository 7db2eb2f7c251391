"""Rewrites of single expressions, so that DuckDB computes what PostgreSQL would.

Calls of our own functions, the synopses, are rewritten here too. Nothing here knows of streams.
"""
