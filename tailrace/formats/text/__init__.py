"""Reading CSV, COPY text and JSON Lines. `decoder` is the way in.

`careful` defines what a record means. `quick` reads the usual ones with kernels, and leaves it the rest.
`records` cuts bytes into records, and `json_records` puts those of JSON on a line each.
"""
