"""Loops over arrays, written in Python and compiled to shared libraries when the package is built.

A kernel takes flat arrays and integers, fills some of the arrays, and returns an integer. It allocates nothing, and
runs without the GIL. Every index is checked: one that is negative or too large raises IndexError in the caller.

Numba cannot type `:=` in a condition, so use a plain assignment.

Kernels are driven by tables, so the same code serves all streams and queries. They import only NumPy and each other.
"""
