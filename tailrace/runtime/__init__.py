"""The runtime process: the shared plan, and the only owner of the database file."""
