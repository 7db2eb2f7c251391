"""Bytes to Arrow and back. There is no I/O here.

`decoders` gives the decoder for a layout. `text` reads records of CSV, JSON and logs, `xml` XML, `debezium` change
events, and `values` single columns. The other formats have a file each.
"""
