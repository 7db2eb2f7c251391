"""The shared plan as a whole: its order, the tasks that work together, and how a new query catches up."""
