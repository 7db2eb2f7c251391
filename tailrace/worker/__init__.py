"""A worker process: a `cluster.host.Host`, with the files and the memory that the runtime would give it."""
