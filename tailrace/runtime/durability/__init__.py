"""What each commit saves, which stored rows can go, and how the plan is brought back after a stop."""
