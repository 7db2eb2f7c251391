"""The lines of `function_table`, by topic. Each module has its LINES, and the names of its BUILT functions."""
