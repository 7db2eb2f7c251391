"""SQL text to commands and plans. The only user of sqlglot."""
