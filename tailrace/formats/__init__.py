"""Bytes to Arrow and back. There is no I/O here.

`decoders` gives the decoder for a layout. `xml` reads XML.
`text` reads records of CSV and JSON Lines, and `values` single columns. The other formats have a file each.
"""
