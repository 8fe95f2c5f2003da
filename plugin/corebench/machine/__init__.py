"""The only readers of /sys and /proc. Each takes the root directory, so any tree can stand in."""
