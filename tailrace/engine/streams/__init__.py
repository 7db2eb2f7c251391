"""Before any query: a stream's clock, its senders and producers, the order of several streams' rows, and shedding."""
