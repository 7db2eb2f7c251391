"""Reading CSV, COPY text, logs and lines of JSON. `decoder` is the way in.

`records` cuts bytes into records. `careful` defines what a record means. `quick` reads the usual ones with kernels,
and leaves it the rest. What only JSON needs is in `formats.json`.
"""
