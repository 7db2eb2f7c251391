"""SQL text to commands and plans. Nothing else uses sqlglot.

Each folder imports only those below it:

statements   a statement as a command that the server can run
patterns     EVENT and MATCH_RECOGNIZE, as inline streams of matches
bind         names to columns, by PostgreSQL's rules
lowering     a bound continuous query as a plan that the engine can run
rules        rewrites of a bound continuous query
parse        text to statements
postgres     expressions that DuckDB would answer otherwise than PostgreSQL
bound        bound syntax trees, their types and their shapes
"""
