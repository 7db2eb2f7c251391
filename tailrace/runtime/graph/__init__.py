"""The shared plan as a whole: the order in which its nodes and tasks run, and the tasks that work together."""
