"""Definitions by name, their dependencies and their stored form."""
