"""What all passes know of a bound syntax tree: how to build and print it, its names, types and clauses."""
