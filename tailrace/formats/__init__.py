"""Bytes to Arrow and back. There is no I/O here.

`text` reads records of CSV and JSON Lines, `debezium` change events, and `values` single columns.
The other formats have a file each.
"""
