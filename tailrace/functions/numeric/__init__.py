"""Exact numerics of any size, with the scales that PostgreSQL gives them.

A plain numeric is a struct of its key (see `kernels.numeric_keys`) and its scale. Wherever these functions take one,
they also take an integer or a decimal.
"""
