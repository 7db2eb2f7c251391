"""A bound continuous query as a plan (`continuous`): its strategy, its inputs, and the SQL for its ticks."""
