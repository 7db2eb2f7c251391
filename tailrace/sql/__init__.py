"""SQL text to commands and plans. Only this and the logical plan use sqlglot.

Each folder imports only those below it:

statements   a statement as a command that the server can run
patterns     EVENT and MATCH_RECOGNIZE, as inline streams of matches
bind         names to columns, by PostgreSQL's rules
lowering     a logical plan as a plan that the engine can run
incremental  a bound query as a circuit, which keeps its result up to date
rules        rewrites of a bound continuous query
parse        text to statements
postgres     expressions that DuckDB would answer otherwise than PostgreSQL
bound        bound syntax trees, what is known of their nodes, and their logical plans
"""
