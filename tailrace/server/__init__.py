"""The server process: supervisor, SQL sessions and cursors."""
