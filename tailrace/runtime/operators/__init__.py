"""The operators of the shared plan. Rows and times go in, rows come out; none reads a clock or a socket."""
