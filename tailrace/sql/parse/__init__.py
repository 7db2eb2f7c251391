"""Text to statements (`syntax`), before any name is looked up. `parser` is the way in.

sqlglot parses plain queries and expressions. Our own clauses and statements are read from its tokens.
"""
