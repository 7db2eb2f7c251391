"""Partial aggregates that follow moving rows: for each group of a window, and for each frame of an OVER."""
