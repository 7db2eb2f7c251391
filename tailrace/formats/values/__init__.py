"""Columns of values, to and from their text and binary forms. Nothing here reads records."""
