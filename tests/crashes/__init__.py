"""Servers that are killed under load (`kills`) or whose disk fails (`faults`), beside servers that are left alone."""
