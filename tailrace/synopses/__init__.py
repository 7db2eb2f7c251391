"""Summaries of fixed size that merge. Each function takes Arrow arrays with one entry for each group."""
