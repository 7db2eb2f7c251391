"""PostgreSQL's wire protocol. No I/O."""
