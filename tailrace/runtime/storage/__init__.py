"""The database file and the snapshots: reading them, writing them and copying them. It knows nothing of queries."""
