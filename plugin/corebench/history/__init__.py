"""Accepted results: how they are stored, and what they add up to."""
