"""What a node remembers: its results and failures, what they add up to, and where they are kept."""
