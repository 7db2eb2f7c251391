"""NEXMark: our own generator, the queries in examples/, and the same questions as batch SQL."""
