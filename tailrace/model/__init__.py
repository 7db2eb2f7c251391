"""Frozen values that every other part shares: errors, types, definitions, windows and plans."""
