"""Carrying out a session's commands, in its transaction. `session` is the way in."""
