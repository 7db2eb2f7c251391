"""What the planner hands to the engine: frozen descriptions of continuous queries and their parts.

Equal parts of two plans are one operator. This imports only `model`, and `logical` also sqlglot.
"""
