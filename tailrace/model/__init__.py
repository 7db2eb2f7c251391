"""Frozen values that every other part shares: errors, types, times and definitions. It imports no other part."""
