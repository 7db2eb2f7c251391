"""What all passes know of a bound syntax tree: how to build and print it, its types, its shape and its names."""
