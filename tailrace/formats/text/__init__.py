"""Reading CSV, COPY text and JSON Lines. `decoder` is the way in.

`careful` defines what a record means. `clean` and `sieve` are faster ways to the same rows.
"""
