"""XML as rows. Each element of the name that the option ROW gives is one.

`cutter` takes a feed's bytes in the encodings that it declares, and has `scans` find the whole rows in them. `paths`
says which attribute or child fills which column, and `rows` reads the values. `decoder` puts these together, and
`samples` lists the fields of a file that has no stream yet.

No library of XML goes on after a malformed row or can save its place, so the parsing is in `kernels.xml_input`.
"""
