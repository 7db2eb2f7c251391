"""What the shared plan is made of: streams and active tables, the tasks that run queries between them, and sinks."""
