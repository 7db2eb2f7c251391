"""Before any query: a stream's clock, its producers, the order of several streams' rows, and shedding."""
