"""What all queries do alike: evaluating their SQL for a run of ticks, and turning each tick's relation into output."""
