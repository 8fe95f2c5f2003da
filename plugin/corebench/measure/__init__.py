"""Kernels, pinned workers, and the validation of their timings."""
