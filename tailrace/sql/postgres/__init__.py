"""Rewrites of single expressions, so that DuckDB computes what PostgreSQL would.

`rewrites` lists them in their order. The synopses, which are our own, are rewritten here too.
Nothing here knows of streams.
"""
