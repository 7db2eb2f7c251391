"""One connected client: who it is, its settings, its portals, and rows on their way to it."""
