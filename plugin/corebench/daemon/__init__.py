"""When to measure, the loop that does it, and its log."""
