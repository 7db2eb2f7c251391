"""Parsed statements as commands for the server. `planner` is the way in, and each kind of statement has a file."""
