"""When to measure, the step that does it, what to publish, and the loop around them."""
