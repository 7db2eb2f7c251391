"""Bytes to Arrow and back. There is no I/O here.

`decoders` gives the decoder for a layout. `text` reads CSV and logs, and with `json` also JSON. `xml` and `avro` read
those formats, `debezium` change events, and `values` single columns. The other formats have a file each.
"""
