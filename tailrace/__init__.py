"""Tailrace, a data stream management system that speaks PostgreSQL."""

__version__ = "0.1.0"
