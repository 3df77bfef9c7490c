"""Held-out episodes and their metrics."""
