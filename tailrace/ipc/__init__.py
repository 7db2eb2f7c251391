"""What joins the processes: shared-memory rings, messages, result spools and client sockets."""
