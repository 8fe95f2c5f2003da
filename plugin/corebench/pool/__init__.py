"""The pool and its jobs: statistics, the threshold for benchmark jobs, estimates and accounting."""
